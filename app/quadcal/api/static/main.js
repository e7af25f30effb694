// Which view the address asks for, and the frame around it.

import { everything, get, hasKey, setKey } from "./api.js";
import { card, failure, field, h, percent, put, taskLink } from "./dom.js";
import { jobView } from "./job.js";
import { taskView } from "./task.js";
import { uploadView } from "./upload.js";

const main = document.querySelector("main");
let turn = 0;

async function show(event) {
  const own = ++turn;
  const [, kind, name, version] = location.hash.split("/");
  let view;
  try {
    const tasks = await everything("calibrators");
    if (own !== turn) return;
    listTasks(tasks, kind === "tasks" && name);
    if (kind === "tasks") view = await taskView(name, Number(version) || null, show);
    else view = kind === "jobs" ? jobView(name) : await uploadView(tasks);
  } catch (error) {
    view = [401, 403].includes(error.status) ? keyView(error) : failure(error);
  }
  if (own !== turn) return;
  put(main, view);
  document.title = [main.querySelector("h1")?.textContent, "QuadCal"].filter(Boolean).join(" · ");
  if (event?.type === "hashchange") scrollTo(0, 0);
  if (event !== undefined) main.focus({ preventScroll: true });
  main.querySelector("input[type=password]")?.focus();
  showModel();
}

function listTasks(tasks, current) {
  const link = ({ task_id: id, report }) =>
    h("a", { href: taskLink(id), "aria-current": id === current && "page" }, id, h("small", null, percent(report?.accuracy.value)));
  put(document.querySelector("#tasks"), tasks.map(link));
}

async function showModel() {
  const said = await get("readyz").then(({ model }) => model?.name ?? "No model", (error) => error.message);
  document.querySelector("#model").textContent = said;
}

function keyView(error) {
  const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    setKey(input.value.trim());
    show(event);
  };
  const form = h("form.stack", { onsubmit }, field("API key", input), h("button.primary", null, "Continue"));
  const refused = (hasKey() || error.status === 403) && failure(error);
  return h("div.narrow", null, card("This server needs a key", "It is kept until you close this tab.", refused, form));
}

document.querySelector("#skip").addEventListener("click", () => main.focus());
addEventListener("hashchange", show);
// A file dropped beside the target would otherwise replace the page.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.preventDefault());
show();
