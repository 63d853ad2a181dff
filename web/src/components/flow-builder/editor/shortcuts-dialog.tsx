/** The list of the designer's shortcuts. */

import { MODIFIER } from "@/components/ui/button";
import { Dialog } from "@/components/ui/dialog";

const SHORTCUTS = {
  Save: `${MODIFIER} S`,
  Run: `${MODIFIER} Enter`,
  "Undo, redo": `${MODIFIER} Z, ${MODIFIER} Shift Z`,
  "Copy, cut, paste": `${MODIFIER} C, ${MODIFIER} X, ${MODIFIER} V`,
  Duplicate: `${MODIFIER} D`,
  Delete: "Del",
  "Select all": `${MODIFIER} A`,
  "Select several": "Shift and click, Shift and drag",
  "Go to a node, select it": "Tab, Enter",
  "Move the selection": "Arrow keys",
  "Add a node in place": "Double click",
  "Search the library": "/",
  "Suggest names in an expression": "Ctrl Space",
};

export function ShortcutsDialog({ onClose }: { onClose: () => void }) {
  return (
    <Dialog
      title="Keyboard shortcuts"
      description="To connect without a mouse, use the link button beside an input."
      onClose={onClose}
    >
      <ul className="rows">
        {Object.entries(SHORTCUTS).map(([action, keys]) => (
          <li key={action}>
            <span className="grow">{action}</span>
            {keys.split(", ").map((chord) => (
              <kbd key={chord}>{chord}</kbd>
            ))}
          </li>
        ))}
      </ul>
    </Dialog>
  );
}
