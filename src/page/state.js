// What the reader has chosen: one step, perhaps one of its stalls, and a filter. Every part of the page shows them.

const chosen = { step: null, stall: null, words: [], matches: new Set(steps) };
const pickListeners = [];
const filterListeners = [];

function pick(step, stall = null) {
  Object.assign(chosen, { step, stall });
  pickListeners.forEach((listener) => listener());
}

function pickStall(stall) {
  pick(steps[stall.step], stall);
  hideTip();
  byId("detail-card").scrollIntoView();
  byId("bundles").querySelector(".stalled")?.focus({ preventScroll: true });
}

// A number must match to its end, so that `model.py:1` does not find line 12.
function mentions(text, word) {
  const endsInDigit = /\d$/.test(word);
  for (let at = text.indexOf(word); at >= 0; at = text.indexOf(word, at + 1)) {
    if (!endsInDigit || !/\d/.test(text[at + word.length] ?? "")) return true;
  }
  return false;
}

const sourceText = (source) => lines(`%${source.hlo_name}`, source.python, source.op_name).toLowerCase();
const stepTexts = new Map(
  ranSteps.map((step) => {
    const ownText = lines(step.name, step.kernel, step.scope_name).toLowerCase();
    return [step, lines(ownText, step.sources.map(sourceText).join("\n"))];
  }),
);

const isFiltering = () => chosen.words.length > 0;
const isSought = (source) => chosen.words.some((word) => mentions(sourceText(source), word));

// A step matches if each word is in its name, its scope or any of its instructions.
function filterBy(text) {
  chosen.words = text.toLowerCase().split(/\s+/).filter(Boolean);
  const isMatch = (step) => chosen.words.every((word) => mentions(stepTexts.get(step), word));
  chosen.matches = new Set(ranSteps.filter(isMatch));
  filterListeners.forEach((listener) => listener());
}
