// Moving between views, and keeping those that hold work which is not finished.

export const HOME = "#/";
export const here = () => location.hash || HOME;
export const taskLink = (id, version) => `#/tasks/${encodeURIComponent(id)}${version ? `/${version}` : ""}`;
export const labellingLink = (id) => `${taskLink(id)}/label`;

let show;

/** Name the function that draws the view of the current address, and draw the first view. */
export function start(draw) {
  show = draw;
  addEventListener("hashchange", () => show({ moved: true }));
  show({ first: true });
}

export const reload = () => show({});

/** Go to an address. The promise resolves once its view has replaced the current one. */
export function go(address) {
  history.pushState(null, "", address);
  return show({ moved: true });
}

/** The views to show again, by address, in place of new ones. */
export const drafts = new Map();
const sent = new Map();

/** Keep the view that started a job, in case the job comes to nothing. */
export function setAside(job, address, view) {
  drafts.delete(address);
  sent.set(job, { address, view });
}

/** Make the view that started a job the draft at its address. Return that address, if this tab has the view. */
export function giveBack(job) {
  const kept = sent.get(job);
  if (kept) drafts.set(kept.address, kept.view);
  return kept?.address;
}

export const discard = (job) => sent.delete(job);
