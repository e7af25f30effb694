// Links between the views of a version.

import { h } from "./dom.js";
import { partLink } from "./navigation.js";

const REPORT_VIEWS = { report: "Summary", traffic: "Live traffic", charts: "Charts for specialists" };

/** `names` maps each view's address to its name. */
export const tabs = (element, title, names, current, info) =>
  h(
    element,
    { "aria-label": title },
    Object.entries(names).map(([part, name]) =>
      h("a", { href: partLink(info, part), "aria-current": part === current && "page" }, name),
    ),
  );

/** A task without fixed labels has only the summary. */
export const reportTabs = (info, current) =>
  info.labels.length > 0 && tabs("nav.views", "Views of the report", REPORT_VIEWS, current, info);
