// What the page calls each kind of job.

const FIT = { mark: "fitting", doing: "Fitting", noun: "fit", underWay: "A new version is being fitted." };

export const OPERATIONS = {
  fit: FIT,
  refit: FIT,
  distill: {
    mark: "training",
    doing: "Training a student for",
    noun: "training",
    underWay: "A student is being trained.",
  },
  erase: { mark: "erasing", doing: "Erasing from", noun: "erasure", underWay: "Texts are being erased." },
};
