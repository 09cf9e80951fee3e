import { day, plural } from "../../rendering/format.js";
import { trashDetails } from "../../stores/listings.js";
import { useFetched } from "../ui/fetched.js";

/** How long what is deleted now stays in the backups. */
export function BackupNote() {
  const { value } = useFetched(trashDetails, []);
  if (!value) return null;
  const { backed_up_until: until, manual_backups: manual } = value;
  const parts = [
    until && `What is deleted can stay in automatic backups until ${day(Math.max(until, Date.now() / 1000))}.`,
    manual > 0 && `The data folder has ${plural(manual, "backup")} made by hand, where what is deleted can stay.`,
  ];
  return parts.filter(Boolean).join(" ") || "No backup in the data folder holds what is deleted.";
}
