// The forms that started jobs. The browser keeps each, with its files, in case its job comes to nothing.

import { go, here } from "./navigation.js";

const DATABASE = `quadcal-forms ${new URL("..", import.meta.url).href}`;
const KEPT_MS = 24 * 60 * 60_000;
// A browser may refuse to store a form, which then lasts only until the tab is reloaded.
const inMemory = new Map();
let returned = null;

/** Resolves to the result of the request that `use` makes, or to nothing if the browser refuses. */
function stored(use) {
  return new Promise((resolve, reject) => {
    const opening = indexedDB.open(DATABASE);
    opening.onupgradeneeded = () => opening.result.createObjectStore("forms");
    opening.onsuccess = () => resolve(opening.result);
    opening.onerror = reject;
  })
    .then(
      (database) =>
        new Promise((resolve, reject) => {
          const transaction = database.transaction("forms", "readwrite");
          const request = use(transaction.objectStore("forms"));
          transaction.oncomplete = () => resolve(request.result);
          transaction.onabort = reject;
          database.close();
        }),
    )
    .catch(() => undefined);
}

/** `form` has the `address` of its view, and the `state` from which that view can fill it in again. */
export function keepForm(job, form) {
  inMemory.set(job, form);
  return stored((forms) => forms.put({ ...form, job, at: Date.now() }, job));
}

export const formOf = async (job) => inMemory.get(job) ?? (await stored((forms) => forms.get(job)));

export function dropForm(job) {
  inMemory.delete(job);
  return stored((forms) => forms.delete(job));
}

export function dropAllForms() {
  inMemory.clear();
  return stored((forms) => forms.clear());
}

/** A form holds people's texts, so it goes once its job is among those that `succeeded`, or after a day. */
export async function dropOldForms(succeeded) {
  for (const { job, at } of (await stored((forms) => forms.getAll())) ?? [])
    if (succeeded.includes(job) || Date.now() - at > KEPT_MS) await dropForm(job);
}

/** Go to a form's view, which fills it in from `returnedState`. */
export async function returnTo(form) {
  returned = form;
  await go(form.address);
  returned = null;
}

export const returnedState = () => (returned?.address === here() ? returned.state : undefined);
