import type { EmptyStart } from "../api/types";

/** A sentence for each operator that a deployment starts without its earlier state. */
export function emptyStarts(operators: EmptyStart[]): string {
  return operators
    .map(({ kind, process, id, reason }) => `The ${kind} ${process}/${id} starts empty: ${reason}.`)
    .join(" ");
}
