import { Icon } from "./icons";
import { Store, useStore } from "./store";

interface Toast {
  text: string;
  isError: boolean;
}

const SHOWN_MS = 4000;

const shown = new Store<Toast | null>(null);

export function dismissError(): void {
  if (shown.value?.isError) shown.set(null);
}

/** An error stays until it is dismissed or replaced, or its page is left. */
export function toast(text: string, isError = false): void {
  const made = { text, isError };
  shown.set(made);
  if (!isError) setTimeout(() => shown.value === made && shown.set(null), SHOWN_MS);
}

/** It stays until it is dismissed or replaced, also on the next page. */
export function notice(text: string): void {
  shown.set({ text, isError: false });
}

export function report(error: unknown): void {
  toast(error instanceof Error ? error.message : String(error), true);
}

export function Toasts() {
  const current = useStore(shown);
  return (
    <div class="toasts" role="status">
      {current && (
        <div class={current.isError ? "toast bad" : "toast"}>
          <span>{current.text}</span>
          <button type="button" aria-label="Dismiss" onClick={() => shown.set(null)}>
            <Icon name="close" />
          </button>
        </div>
      )}
    </div>
  );
}
