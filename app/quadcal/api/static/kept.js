// Keeping a task's forms, with what was typed and found in them, while another part of the task is shown.

const versions = new Map();

/** What `build` gave for this version before. It is built afresh once the task's versions have changed. */
export function kept({ info, all }, name, build) {
  const key = `${info.task_id} ${info.version}`;
  const state = JSON.stringify(all.map((each) => [each.version, each.created_at, each.active]));
  if (versions.get(key)?.state !== state) versions.set(key, { state, forms: new Map() });
  const { forms } = versions.get(key);
  if (!forms.has(name)) forms.set(name, build());
  return forms.get(name);
}

export const forgetKept = () => versions.clear();
