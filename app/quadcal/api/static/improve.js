// The ways to improve a task: labelling texts, learning from them, changing the labels and making it faster.

import { h, linkButton, offer } from "./dom.js";
import { feedback } from "./feedback.js";
import { kept } from "./kept.js";
import { changingLabels } from "./labels.js";
import { HOME } from "./navigation.js";
import { pool } from "./pool.js";
import { student } from "./student.js";

export function improvePart(task) {
  const { info, active } = task;
  if (!info.labels.length)
    return offer(
      "advice",
      "A task without fixed labels is improved by fitting it again, on more examples.",
      linkButton("Start a new fit", HOME),
    );
  const shown = (name, build) => {
    const { element, refresh } = kept(task, name, build);
    refresh();
    return element;
  };
  return [
    h(
      "div.pair",
      null,
      info.prompt && shown("pool", () => pool(task)),
      shown("feedback", () => feedback(info, active)),
    ),
    shown("labels", () => changingLabels(info)),
    info.prompt && student(info),
  ];
}
