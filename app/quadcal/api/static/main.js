// Which view the address asks for, and the frame around it.

import { failure } from "./acting.js";
import { get } from "./api.js";
import { put } from "./dom.js";
import { uploadView } from "./home.js";
import { identify, isLabeller } from "./identity.js";
import { jobView } from "./job.js";
import { labellerHome } from "./labeller.js";
import { labellingView } from "./labelling.js";
import { here, reload, start } from "./navigation.js";
import { refreshSidebar } from "./sidebar.js";
import { taskView } from "./task.js";
import { importView } from "./transfer.js";

const main = document.querySelector("main");
let turn = 0;

async function viewAt(address, model) {
  const [, kind, name, ...rest] = address.split("/");
  showPerson(await identify());
  refreshSidebar();
  if (isLabeller()) return kind === "tasks" ? labellingView(name) : labellerHome();
  if (kind === "tasks") {
    const version = /^\d+$/.test(rest[0]) ? Number(rest.shift()) : null;
    return rest[0] === "label" ? labellingView(name) : taskView(name, version, rest[0], model);
  }
  if (kind === "jobs") return jobView(name);
  if (kind === "import") return importView(name);
  return uploadView();
}

async function show({ first, moved }) {
  const own = ++turn;
  const view = await viewAt(here(), showModel()).catch((error) => failure(error, reload));
  if (own !== turn) return;
  put(main, view);
  const names = [".parts [aria-current]", "h1"].map((selector) => main.querySelector(selector)?.textContent);
  document.title = [...names, "QuadCal"].filter(Boolean).join(" · ");
  if (moved) scrollTo(0, 0);
  if (!first) main.focus({ preventScroll: true });
  for (const part of main.children) part.dispatchEvent(new Event("shown"));
}

function showPerson({ name }) {
  Object.assign(document.querySelector("#person"), { hidden: !name, textContent: `Signed in as ${name}` });
  for (const link of document.querySelectorAll(".for-owners")) link.hidden = isLabeller();
}

/** Resolves to the server's model, or to nothing if that is unknown. */
async function showModel() {
  const ready = await get("readyz").catch((error) => error);
  document.querySelector("#model").textContent = ready.message ?? ready.model?.name ?? "No model";
  return ready.model;
}

document.querySelector("#skip").addEventListener("click", () => main.focus());
// A file dropped beside the target would otherwise replace the page.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.preventDefault());
start(show);
