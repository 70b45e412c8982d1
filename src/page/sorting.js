// A table's headings, which sort its rows. A second click on one reverses the order.
//
// A column has a `title`, the `value` of an item by which it sorts, and the `content` of that item's cell. A value of
// null means that there is no such figure, and comes last either way.

class Sorting {
  constructor(columns, firstTitle, redraw) {
    this.columns = columns;
    this.headings = columns.map((column) => {
      const sort = () => {
        this.choose(column);
        redraw();
      };
      return html(
        "th",
        { class: column.isText ? "" : "number" },
        button({ title: column.help ?? "" }, sort, column.title),
      );
    });
    this.choose(columns.find((column) => column.title === firstTitle));
  }

  choose(column) {
    this.isAscending = column === this.column ? !this.isAscending : Boolean(column.isText);
    this.column = column;
    this.headings.forEach((heading) => heading.removeAttribute("aria-sort"));
    this.headings[this.columns.indexOf(column)].setAttribute(
      "aria-sort",
      this.isAscending ? "ascending" : "descending",
    );
  }

  sorted(items) {
    const { value, isText } = this.column;
    const collator = new Intl.Collator("en", { numeric: true });
    const ascending = (a, b) => (isText ? collator.compare(value(a), value(b)) : value(a) - value(b));
    const known = items.filter((item) => value(item) !== null);
    known.sort((a, b) => (this.isAscending ? ascending(a, b) : ascending(b, a)));
    return [...known, ...items.filter((item) => value(item) === null)];
  }

  head() {
    return html("thead", {}, html("tr", {}, this.headings));
  }

  cells(item) {
    return this.columns.map((column) => {
      const value = column.value(item);
      const kind = column.kind ?? (column.isText ? "" : "number");
      if (value === null) return html("td", { class: `${kind} absent`, title: column.absence ?? "" }, "–");
      if (!column.hue) return html("td", { class: kind }, column.content(item));
      return html(
        "td",
        { class: "number bar", style: `--hue: var(--${column.hue}); --share: ${percent(value)}` },
        column.content(item),
      );
    });
  }
}

const numberColumn = (title, value, format, more = {}) => ({
  title,
  value,
  content: (item) => format(value(item)),
  ...more,
});
const textColumn = (title, value, more = {}) => ({ title, value, content: value, isText: true, ...more });
