// The page's addresses, and moving between them.

export const HOME = "#/";
export const here = () => location.hash || HOME;
export const jobLink = (id) => `#/jobs/${id}`;

/** Without a `version`, it leads to the live one. Without a `part`, it leads to the overview. */
export const taskLink = (id, version, part) =>
  ["#/tasks", encodeURIComponent(id), version, part].filter(Boolean).join("/");
export const partLink = ({ task_id: id, version, active }, part) => taskLink(id, !active && version, part);
export const labellingLink = (id) => taskLink(id, null, "label");

let show;

/** Name the function that draws the view of the current address, and draw the first view. */
export function start(draw) {
  show = draw;
  addEventListener("hashchange", () => show({ moved: true }));
  show({ first: true });
}

export const reload = () => show({});

/** Go to an address, or draw it afresh. The promise resolves once its view has replaced the current one. */
export function go(address) {
  if (address !== here()) history.pushState(null, "", address);
  return show({ moved: true });
}
