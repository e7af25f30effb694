// Which view the address asks for, and the frame around it.

import { failure } from "./acting.js";
import { get } from "./api.js";
import { put } from "./dom.js";
import { jobView } from "./job.js";
import { labellingView } from "./labelling.js";
import { drafts, HOME, here, reload, start } from "./navigation.js";
import { refreshSidebar } from "./sidebar.js";
import { taskView } from "./task.js";
import { importView } from "./transfer.js";
import { uploadView } from "./upload.js";

const main = document.querySelector("main");
let turn = 0;

async function viewAt(address, model) {
  const [, kind, name, version] = address.split("/");
  const draft = drafts.get(address);
  // A task may change while it is out of sight, so its view is given back only once.
  if (address !== HOME) drafts.delete(address);
  if (draft) return draft;
  if (kind === "tasks" && version === "label") return labellingView(name);
  if (kind === "tasks") return taskView(name, Number(version) || null, model);
  if (kind === "jobs") return jobView(name);
  if (kind === "import") return importView(name);
  drafts.set(HOME, await uploadView());
  return drafts.get(HOME);
}

async function show({ first, moved }) {
  const own = ++turn;
  refreshSidebar();
  const view = await viewAt(here(), showModel()).catch((error) => failure(error, reload));
  if (own !== turn) return;
  put(main, view);
  document.title = [main.querySelector("h1")?.textContent, "QuadCal"].filter(Boolean).join(" · ");
  if (moved) scrollTo(0, 0);
  if (!first) main.focus({ preventScroll: true });
  for (const part of main.children) part.dispatchEvent(new Event("shown"));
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
