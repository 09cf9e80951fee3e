import { day, plural } from "../../rendering/format.js";
import { trashDetails } from "../../stores/listings.js";
import { useFetched } from "../ui/fetched.js";

/** How long what is deleted now stays in the backups. */
export function BackupNote() {
  const { value } = useFetched(trashDetails, []);
  if (!value) return null;
  const { backed_up_until: until, manual_backups: manual } = value;
  const parts = [
    until && `The last automatic backup that can hold it goes by ${day(Math.max(until, Date.now() / 1000))}.`,
    manual > 0 && `It can stay in ${plural(manual, "backup")} made by hand, until deleted from the data folder.`,
  ];
  return parts.filter(Boolean).join(" ") || "No backup in the data folder holds it.";
}
