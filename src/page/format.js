// Numbers and names as text.

const grouped = (number) => Math.round(number).toLocaleString("en-US");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const rounded = (number) => Number(number.toPrecision(3)).toLocaleString("en-US", { maximumSignificantDigits: 3 });
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const hex = (address) => `0x${address.toString(16).padStart(4, "0")}`;
const withoutFolders = (path) => path.split(/[/\\]/).at(-1);

// In the largest unit that leaves at least 1. Each is `base` times the one before.
function inUnits(number, base, units) {
  let power = 0;
  while (power + 1 < units.length && number >= base ** (power + 1)) power++;
  return `${Number((number / base ** power).toPrecision(4))} ${units[power]}`;
}
const bytes = (count) => inUnits(count, 1024, ["B", "KiB", "MiB", "GiB"]);
const duration = (seconds) => inUnits(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]);
const joules = (amount) => inUnits(amount * 1e9, 1000, ["nJ", "µJ", "mJ", "J"]);
const watts = (power) => `${grouped(power)} W`;

// "a, b and 3 more"
function firstFew(names, most) {
  const shown = names.slice(0, most).join(", ");
  return names.length > most ? `${shown} and ${grouped(names.length - most)} more` : shown;
}

const lines = (...parts) => parts.filter(Boolean).join("\n");
const dotted = (...parts) => parts.filter(Boolean).join(" · ");
