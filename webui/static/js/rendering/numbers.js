// Numbers as people type them.

/** @typedef {{ min: number, max: number, whole?: boolean }} Range */

const NUMBER = /^([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)([km]?)$/;
const THOUSANDS = /^[-+]?[1-9]\d{0,2}([,.])\d{3}(\1\d{3})*$/;
const LIMITS = new Intl.NumberFormat("en", { maximumFractionDigits: 20 });

/**
 * Reads "0,5", "4,096", "4 096", "1e6" and "4k". In a whole number k is 1,024, as in a context of 32k.
 * @type {(text: string, range: Range) => number}
 * @throws {RangeError} With a sentence that says why not.
 */
export function readNumber(text, { min, max, whole }) {
  let plain = text
    .normalize("NFKC")
    .toLowerCase()
    .replace("−", "-")
    .replace(/[\s_']/g, "");
  const ungrouped = plain.replace(/[,.]/g, "");
  // "1,050" is a thousand and fifty, unless only one and a twentieth can be meant.
  if (THOUSANDS.test(plain) && (whole || (plain.includes(",") && Math.abs(Number(ungrouped)) <= max)))
    plain = ungrouped;
  const [, digits, suffix] = NUMBER.exec(plain.replace(",", ".")) ?? [];
  if (!digits) throw new RangeError(`“${text.trim()}” is not a number.`);
  const value = Number(digits) * (whole ? 1024 : 1000) ** ["", "k", "m"].indexOf(suffix);
  if (value > max) throw new RangeError(`The most it can be is ${LIMITS.format(max)}.`);
  if (value < min) throw new RangeError(`The least it can be is ${LIMITS.format(min)}.`);
  if (whole && !Number.isInteger(value)) throw new RangeError("It must be a whole number.");
  return value;
}
