// The picked step's bundles, one slot to a column, with its loops, its notes and its stalls between them.

const SLOT_HUES = {
  scalar: "latency",
  "vector ALU": "vector",
  "vector load": "load",
  "vector store": "store",
  "matrix push": "mxu",
  "matrix pop": "mxu",
  misc: "hbm",
};
// A slot's column is wide enough for this share of its instructions.
const UNWRAPPED_SHARE = 0.85;
// The share of the table's width that the slots take. The addresses have the rest.
const SLOTS_WIDTH_SHARE = 0.945;
const notes = Map.groupBy(data.notes, ([address]) => address);

const addressesIn = ({ start, end }) => Array.from({ length: end - start }, (_, offset) => start + offset);

// A step's kernel, and the driver's code that calls it. Control code is all that belongs to neither.
function codeOf(step) {
  if (!step.code) {
    const isOwned = new Uint8Array(data.bundles.length);
    const owners = [...data.kernels, ...steps.filter((each) => each.code).map((each) => each.code)];
    for (const { start, end } of owners) isOwned.fill(1, start, end);
    const addresses = [...isOwned.keys()].filter((address) => !isOwned[address]);
    return [{ title: "the driver, between its steps", kind: "driver", addresses }];
  }
  const own = { title: "the driver's code for this step", kind: "driver", addresses: addressesIn(step.code) };
  const kernel = kernelOf(step);
  return kernel ? [own, { title: `kernel ${step.kernel}`, kind: "bundle", addresses: addressesIn(kernel) }] : [own];
}

// All the slots share the page's width, each as much as most of its instructions need. The others wrap.
function slotHeadings(addresses) {
  const bundles = addresses.map((address) => data.bundles[address].split("|"));
  const widths = data.slots.map((name, slot) => {
    const lengths = bundles
      .map((bundle) => bundle[slot].length)
      .filter(Boolean)
      .sort((a, b) => a - b);
    return 3 + Math.max(name.length, lengths[Math.floor(UNWRAPPED_SHARE * lengths.length)] ?? 0);
  });
  const heading = (name, slot) =>
    html("th", { style: `width: ${percent((SLOTS_WIDTH_SHARE * widths[slot]) / sum(widths))}` }, name);
  return html("thead", {}, html("tr", {}, html("th"), data.slots.map(heading)));
}

function bundleRow(address, kind) {
  const cells = data.bundles[address].split("|").map((text, slot) => {
    const hue = text.startsWith("wait.") ? "wait" : SLOT_HUES[data.slots[slot]];
    return html("td", text ? { class: "used", style: `--hue: var(--${hue})` } : {}, text);
  });
  return html("tr", { class: kind }, html("td", {}, hex(address)), cells);
}

const wideRow = (kind, text) => html("tr", { class: kind }, html("td", { colspan: data.slots.length + 1 }, text));

function describeSite(site) {
  const isChosen = chosen.stall?.address === site.address;
  const stall = isChosen ? chosen.stall : site.longest;
  const inAll = `↑ ${counted(site.count, "stall")} here lost ${counted(site.cycles, "cycle")}.`;
  return `${inAll} ${isChosen ? "This one" : "The longest"}: ${describeStall(stall)}, waited for ${stall.cause}`;
}

// The rows of one bundle: the headings of what starts there, the bundle itself, and what is to be said of it.
function rowsAt(address, kind, { step, stages, loops, sites }, landmarks) {
  const startingStages = stages.filter((stage) => stage.start === address);
  const headings = [];
  for (const stage of startingStages) {
    headings.push(wideRow("stage", describeStage(stage, step)));
    landmarks.set(stage, headings.at(-1));
  }
  for (const loop of loops.filter((each) => each.start === address)) {
    headings.push(wideRow("loop", describeLoop(loop)));
    landmarks.set(stages.find((stage) => holds(stage, address)) ?? loop, headings.at(-1));
  }
  const row = bundleRow(address, kind);
  row.classList.toggle(
    "looped",
    loops.some((loop) => holds(loop, address)),
  );
  if (chosen.stall?.address === address) {
    row.classList.add("stalled");
    row.tabIndex = -1;
    landmarks.set(chosen.stall, row);
  }
  const stalls = sites.has(address) ? [wideRow("stall", describeSite(sites.get(address)))] : [];
  const remarks = (notes.get(address) ?? []).map(([, text]) => text);
  const isNotInHeading = (text) => !startingStages.some((stage) => stage.purpose === text);
  const noteRows = remarks.filter(isNotInHeading).map((text) => wideRow("note", `${text} ↑`));
  return [...headings, row, ...stalls, ...noteRows];
}

// Gives the rows to scroll to: for each stage its loop's body, or else its start, and for the chosen stall its bundle.
function showBundles(step, stages) {
  const sections = codeOf(step);
  const sites = new Map(waitSites.filter((site) => site.step === step).map((site) => [site.address, site]));
  const shown = new Set(sections.flatMap((section) => section.addresses));
  const context = { step, stages, sites, loops: data.loops.filter((loop) => shown.has(loop.start)) };
  const landmarks = new Map();
  const rows = sections.flatMap(({ title, kind, addresses }) => [
    wideRow("part", title),
    ...addresses.flatMap((address) => rowsAt(address, kind, context, landmarks)),
  ]);
  byId("bundles").replaceChildren(slotHeadings(sections.at(-1).addresses), html("tbody", {}, rows));
  return landmarks;
}

const describeLoop = (loop) =>
  `loop of ${counted(loop.trips, "trip")}, one every ${counted(loop.interval, "cycle")}, limited by ${loop.limiter}`;

function describeStage(stage, step) {
  const share = percent(stage.cycles / step.cycles);
  const cycles = `${grouped(stage.cycles)} cycles in ${counted(stage.entries, "run")}, ${share} of the step`;
  const instructions = firstFew(distinct(stage.sources.map((source) => source.hlo_name)), 3);
  return dotted(`${stage.purpose}: ${cycles}`, instructions, firstFew(distinct(stage.sources.map(lineOf)), 2));
}
