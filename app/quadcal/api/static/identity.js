// Whose key the page holds, and what it may do.

import { get } from "./api.js";

let current = null;

/** Ask again, since the key may have been replaced. A key that cannot use the page is refused here. */
export async function identify() {
  current = await get("key");
  return current;
}

/** The last answer, which has the key's `name`, `role`, `tasks` and `task_ids`. */
export const identity = () => current;
export const isLabeller = () => current?.role === "label";
