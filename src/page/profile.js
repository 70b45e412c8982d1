// The profile table: a row for each step that the filter lets through, or for each group that has such a step.

function readGroup({ name, steps: indices, profile }) {
  const members = indices.map((index) => steps[index]);
  return { ...profile, name, members, runs: sum(members.map((step) => step.runs)) };
}

class ProfileTable {
  groupings = new Map(Object.entries(data.groups).map(([by, groups]) => [by, groups.map(readGroup)]));
  // Those of the chosen grouping, if there is one.
  groups = undefined;
  openGroups = new Set();
  // By step or group. A row is made when it is first shown.
  rows = new Map();
  body = html("tbody");
  sorting = new Sorting(profileColumns(), "cycles", () => this.draw());

  constructor(table) {
    const total = html("tr", {}, this.sorting.cells({ ...report, name: "total", members: [] }));
    table.append(this.sorting.head(), this.body, html("tfoot", {}, total));
    moveFocusByArrows(this.body);
  }

  rowOf(item) {
    if (!this.rows.has(item)) {
      const row = html("tr", { class: item.members ? "group" : "step" }, this.sorting.cells(item));
      this.rows.set(
        item,
        onActivate(row, () => (item.members ? this.toggle(item) : pick(item))),
      );
    }
    return this.rows.get(item);
  }

  shownItems() {
    const shown = (members) => this.sorting.sorted(members.filter((step) => chosen.matches.has(step)));
    if (!this.groups) return shown(ranSteps);
    const groups = this.groups.filter((group) => group.members.some((step) => chosen.matches.has(step)));
    return this.sorting
      .sorted(groups)
      .flatMap((group) => (this.openGroups.has(group) ? [group, ...shown(group.members)] : [group]));
  }

  draw() {
    replaceChildren(
      this.body,
      this.shownItems().map((item) => this.rowOf(item)),
    );
    this.body.classList.toggle("grouped", Boolean(this.groups));
    this.groups?.forEach((group) => this.rows.get(group)?.setAttribute("aria-expanded", this.openGroups.has(group)));
    this.body.closest(".scroll").scrollTop = 0;
    this.markPick();
  }

  // Draws the table again without moving it.
  redraw() {
    const box = this.body.closest(".scroll");
    const top = box.scrollTop;
    this.draw();
    box.scrollTop = top;
  }

  toggle(group) {
    if (!this.openGroups.delete(group)) this.openGroups.add(group);
    this.redraw();
    setTabStop([...this.body.rows], this.rowOf(group));
    this.rowOf(group).focus();
  }

  groupBy(name) {
    this.groups = this.groupings.get(name);
    this.draw();
  }

  markPick() {
    const picked = this.rows.get(chosen.step);
    this.rows.forEach((row) => row.classList.toggle("picked", row === picked));
    setTabStop([...this.body.rows], picked?.isConnected ? picked : undefined);
  }

  // Opens the pick's group, and scrolls to its row unless that is where it was picked.
  revealPick() {
    const group = this.groups?.find((each) => each.members.includes(chosen.step));
    if (group && !this.openGroups.has(group)) {
      this.openGroups.add(group);
      this.redraw();
    }
    this.markPick();
    const row = this.rows.get(chosen.step);
    if (row?.isConnected && row !== document.activeElement) scrollToRow(row);
  }
}

function describeMatches() {
  if (!isFiltering()) return "";
  const cycles = sum([...chosen.matches].map((step) => step.cycles));
  const share = `${grouped(cycles)} cycles, ${percent(cycles / report.cycles)} of the run`;
  return `${grouped(chosen.matches.size)} of ${counted(ranSteps.length, "step")}: ${share}`;
}

function drawProfile() {
  const table = new ProfileTable(byId("kernels"));
  byId("grouping").addEventListener("change", (event) => table.groupBy(event.target.value));
  pickListeners.push(() => table.revealPick());
  filterListeners.push(() => {
    table.draw();
    byId("matches").textContent = describeMatches();
  });
}
