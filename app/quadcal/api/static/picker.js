// Choosing a text's labels, by number or by search. The list looks the same for every text that has no guess.

import { badges, h, put } from "./dom.js";

const NUMBERED = 9;
const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").replaceAll("_", " ").toLowerCase().trim();

export class Picker {
  #ticked = new Set();
  #highlighted = null;
  #shown = [];
  #summary = h("div.row");
  #unmatched = h("p.quiet", { hidden: true }, "No label matches that.");

  /** `onanswer` is given the list of the chosen labels. */
  constructor({ kind, labels, descriptions = {} }, onanswer) {
    Object.assign(this, { onanswer, isSeveral: kind === "multilabel", isSearched: labels.length > NUMBERED });
    this.options = labels.map((label, place) => {
      const about = Object.hasOwn(descriptions, label) ? descriptions[label] : "";
      const onclick = (event) => (this.isSeveral || event.detail < 2) && this.#choose(option);
      const element = h(
        "li",
        { id: `label-${place}`, role: "option", onclick },
        !this.isSearched && h("kbd", null, place + 1),
        h("span", null, h("strong", null, label), about && h("small", null, about)),
      );
      const option = { label, element, name: folded(label), words: folded(`${label} ${about}`) };
      return option;
    });
    this.list = h("ul.options", {
      id: "labels",
      role: "listbox",
      tabindex: this.isSearched ? -1 : 0,
      "aria-label": "The labels",
      "aria-multiselectable": `${this.isSeveral}`,
    });
    this.search = h("input", {
      role: "combobox",
      hidden: !this.isSearched,
      placeholder: `Search the ${labels.length} labels`,
      autocomplete: "off",
      "aria-label": "Search the labels",
      "aria-controls": "labels",
      "aria-expanded": "true",
      oninput: () => this.#filter(),
    });
    this.control = this.isSearched ? this.search : this.list;
    this.element = h("div.stack", null, this.search, this.list, this.#unmatched, this.#summary);
  }

  get isTyping() {
    return this.search.value !== "";
  }

  /** Start on another text, with `names` already chosen. */
  reset(names) {
    this.#ticked = new Set(this.isSeveral ? names : []);
    this.#clearSearch();
    if (!this.isSeveral) this.#highlight(this.options.find(({ label }) => label === names[0]));
  }

  /** Answer with the ticked labels. Having none is an answer of its own, so that it is never given by accident. */
  submit() {
    const names = this.options.map(({ label }) => label).filter((label) => this.#ticked.has(label));
    if (names.length) this.onanswer(names);
  }

  /** What a key does here, or nothing if it has no use. */
  actionOf(key) {
    if (key === "ArrowDown" || key === "ArrowUp") return () => this.#move(key === "ArrowDown" ? 1 : -1);
    if (key === "Escape") return () => this.#clearSearch();
    if (key === "Enter" && this.#highlighted) return () => this.#choose(this.#highlighted);
    if (key === "Enter" && !this.isTyping) return () => this.submit();
    const option = !this.isSearched && /^[1-9]$/.test(key) && this.options[key - 1];
    return option && (() => this.#choose(option));
  }

  #choose({ label }) {
    if (!this.isSeveral) return this.onanswer([label]);
    if (!this.#ticked.delete(label)) this.#ticked.add(label);
    const { scrollTop } = this.list;
    this.#clearSearch();
    this.list.scrollTop = scrollTop;
    this.control.focus({ preventScroll: true });
  }

  #move(step) {
    const [place, count] = [this.#shown.indexOf(this.#highlighted), this.#shown.length];
    this.#highlight(this.#shown[place < 0 && step < 0 ? count - 1 : (place + step + count) % count]);
  }

  #clearSearch() {
    this.search.value = "";
    this.#filter();
  }

  /** A match in the name comes before one in the description, and the whole name comes first of all. */
  #filter() {
    const query = folded(this.search.value);
    const has = (text) => query.split(/\s+/).every((word) => text.includes(word));
    const rank = ({ name }) => [name === query, name.startsWith(query), has(name), true].indexOf(true);
    this.#shown = query
      ? this.options.filter(({ words }) => has(words)).sort((a, b) => rank(a) - rank(b))
      : this.options;
    put(
      this.list,
      this.#shown.map(({ element }) => element),
    );
    [this.list.scrollTop, this.#unmatched.hidden] = [0, this.#shown.length > 0];
    this.#highlight(query ? this.#shown[0] : null);
    put(this.#summary, this.isSeveral && this.isSearched && [h("small", null, "Ticked:"), badges([...this.#ticked])]);
  }

  #highlight(option) {
    this.#highlighted = option;
    for (const each of this.options) {
      each.element.classList.toggle("highlighted", each === option);
      each.element.setAttribute("aria-selected", this.isSeveral ? this.#ticked.has(each.label) : each === option);
    }
    if (!option) return this.control.removeAttribute("aria-activedescendant");
    this.control.setAttribute("aria-activedescendant", option.element.id);
    // Only the list scrolls, so that the text stays where it is.
    const { offsetTop: top, offsetHeight: height } = option.element;
    this.list.scrollTop = Math.min(top, Math.max(this.list.scrollTop, top + height - this.list.clientHeight));
  }
}
