/** A command for the user's terminal, to read and to copy. */

import { CopyButton } from "./form";

/** One word of a shell command, whatever it holds. */
export function shellWord(text: string): string {
  return /^[\w.:/@%+=-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

export function Command({ text }: { text: string }) {
  return (
    <span className="command">
      <code>{text}</code>
      <CopyButton label="Copy the command" text={text} />
    </span>
  );
}
