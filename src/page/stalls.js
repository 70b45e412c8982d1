// The table of WAITs that lost cycles, with each one's longest stall. A row leads to that stall's bundle.

const MOST_STALL_ROWS = 100;

const waitSites = data.wait_sites.map((site) => ({
  ...site,
  step: steps[site.longest.step],
  address: site.longest.address,
}));
const waitInstruction = (address) => data.bundles[address].split("|").find((text) => text.startsWith("wait."));

function stallColumns() {
  return [
    textColumn("kernel", (site) => site.step.name),
    textColumn("bundle", (site) => `${hex(site.address)} ${waitInstruction(site.address).split(" ")[0]}`),
    numberColumn("lost", (site) => site.cycles, grouped),
    numberColumn("stalls", (site) => site.count, grouped),
    numberColumn("longest", (site) => site.longest.cycles, grouped),
    numberColumn("from cycle", (site) => site.longest.start, grouped),
    textColumn("the longest waited for", (site) => site.longest.cause, { kind: "cause" }),
  ];
}

function drawStalls() {
  const body = html("tbody");
  const sorting = new Sorting(stallColumns(), "lost", draw);

  function draw() {
    const sites = sorting.sorted(waitSites.filter((site) => chosen.matches.has(site.step)));
    const row = (site) => onActivate(html("tr", {}, sorting.cells(site)), () => pickStall(site.longest));
    const rows = sites.slice(0, MOST_STALL_ROWS).map(row);
    replaceChildren(body, rows);
    setTabStop(rows);
    body.closest(".scroll").scrollTop = 0;
    const shown = rows.length < sites.length ? `the first ${rows.length} of ` : "";
    byId("stall-count").textContent =
      `${shown}${counted(sites.length, "WAIT")} that lost cycles; a row leads to its bundle`;
  }

  byId("stalls").append(sorting.head(), body);
  moveFocusByArrows(body);
  filterListeners.push(draw);
}
