/** CodeMirror as a controlled input: a full editor for code, or a field that knows `${{ ... }}`. */

import {
  acceptCompletion,
  autocompletion,
  type CompletionSource,
  closeBrackets,
} from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap, indentWithTab } from "@codemirror/commands";
import { javascript } from "@codemirror/lang-javascript";
import { json } from "@codemirror/lang-json";
import { python } from "@codemirror/lang-python";
import { sql } from "@codemirror/lang-sql";
import { yaml } from "@codemirror/lang-yaml";
import { bracketMatching, indentOnInput, indentUnit, syntaxHighlighting } from "@codemirror/language";
import { Annotation, Compartment, EditorState, type Extension, Transaction } from "@codemirror/state";
import {
  Decoration,
  EditorView,
  highlightActiveLine,
  keymap,
  lineNumbers,
  MatchDecorator,
  placeholder as showPlaceholder,
  tooltips,
  ViewPlugin,
} from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";
import { type Ref, useEffect, useEffectEvent, useImperativeHandle, useLayoutEffect, useRef } from "react";

const LANGUAGES = { python, javascript, sql, json, yaml, text: (): Extension => [] };
export type Language = keyof typeof LANGUAGES;

const PROGRAMS: Language[] = ["python", "javascript", "sql"];

const expressions = new MatchDecorator({
  regexp: /\$\{\{.*?\}\}/g,
  decoration: Decoration.mark({ class: "cm-expression" }),
});
const markExpressions = ViewPlugin.define(
  (view) => ({
    marks: expressions.createDeco(view),
    update(update) {
      this.marks = expressions.updateDeco(update, this.marks);
    },
  }),
  { decorations: (plugin) => plugin.marks },
);

const fromOutside = Annotation.define<boolean>();
const attributes = new Compartment();

function submitForm(view: EditorView): boolean {
  view.dom.closest("form")?.requestSubmit();
  return true;
}

interface CodeEditorProps {
  label: string;
  value: string;
  /** Without it the text is read-only. */
  onChange?: (value: string) => void;
  language?: Language;
  /** `line` and `block` look like an input and a textarea; `full` has line numbers and fills its parent. */
  shape: "line" | "block" | "full";
  placeholder?: string;
  invalid?: boolean;
  /** What may be written inside `${{ }}`. Without it, expressions mean nothing here. */
  names?: () => string[];
  /** The cursor goes there whenever this is another object. */
  line?: { number: number };
  ref?: Ref<{ insertName: (name: string) => void }>;
}

export function CodeEditor(props: CodeEditorProps) {
  const {
    label,
    value,
    onChange,
    language = "text",
    shape,
    placeholder = "",
    invalid = false,
    names,
    line,
    ref,
  } = props;
  const parent = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView>(null);
  const [editable, templated] = [onChange !== undefined, names !== undefined];

  const changed = useEffectEvent((text: string) => onChange?.(text));
  const complete: CompletionSource = useEffectEvent((context) => {
    const word = context.matchBefore(/[\w.]*/);
    if (!word || !context.matchBefore(/\$\{\{[^}]*/)) return null;
    const isFirst = context.matchBefore(/\$\{\{\s*[\w.]*/) !== null;
    if (!isFirst && word.text === "" && !context.explicit) return null;
    const opened = context.state.sliceDoc(word.from - 1, word.from) === "{" ? " " : "";
    const rest = context.state.sliceDoc(word.to, context.state.doc.lineAt(word.to).to);
    const closing = rest.split("${{")[0]?.includes("}}") ? "" : " }}";
    const options = (names?.() ?? []).map((name) => ({ label: name, apply: opened + name + closing }));
    return { from: word.from, options, validFor: /^[\w.]*$/ };
  });

  // These run together when the editor is made anew, so that it starts with the current text and label.
  useLayoutEffect(() => {
    const editor = new EditorView({
      parent: parent.current ?? undefined,
      extensions: [
        attributes.of([]),
        EditorState.readOnly.of(!editable),
        history(),
        keymap.of([
          { key: "Tab", run: acceptCompletion },
          { key: "Mod-Enter", run: submitForm },
          ...(shape === "line" ? [{ key: "Enter", run: submitForm }] : []),
          // Elsewhere Tab moves on, so that no form traps the keyboard.
          ...(shape === "full" && editable && PROGRAMS.includes(language) ? [indentWithTab] : []),
          ...defaultKeymap,
          ...historyKeymap,
        ]),
        LANGUAGES[language](),
        syntaxHighlighting(classHighlighter),
        showPlaceholder(placeholder),
        tooltips({ position: "fixed" }),
        indentUnit.of(language === "python" ? "    " : "  "),
        EditorView.lineWrapping,
        shape === "full"
          ? [lineNumbers(), highlightActiveLine(), bracketMatching(), closeBrackets(), indentOnInput()]
          : [],
        templated
          ? [markExpressions, autocompletion({ override: [(context) => complete(context)], icons: false })]
          : [],
        EditorView.updateListener.of((update) => {
          const typed =
            update.docChanged && !update.transactions.some((change) => change.annotation(fromOutside));
          if (typed) changed(update.state.doc.toString());
        }),
      ],
    });
    view.current = editor;
    return () => editor.destroy();
  }, [editable, templated, language, shape, placeholder]);

  useLayoutEffect(() => {
    const editor = view.current;
    if (!editor || editor.state.doc.eq(editor.state.toText(value))) return;
    editor.dispatch({
      changes: { from: 0, to: editor.state.doc.length, insert: value },
      annotations: [fromOutside.of(true), Transaction.addToHistory.of(false)],
    });
  });

  useEffect(() => {
    const current = view.current?.contentDOM;
    if (current?.ariaLabel === label && current.ariaInvalid === String(invalid)) return;
    const described = EditorView.contentAttributes.of({
      "aria-label": label,
      "aria-invalid": String(invalid),
    });
    view.current?.dispatch({ effects: attributes.reconfigure(described) });
  });

  useEffect(() => {
    const editor = view.current;
    if (!editor || !line) return;
    const anchor = editor.state.doc.line(Math.min(line.number, editor.state.doc.lines)).from;
    editor.dispatch({ selection: { anchor }, scrollIntoView: true });
    editor.focus();
  }, [line]);

  useImperativeHandle(ref, () => ({
    insertName(name) {
      const editor = view.current;
      if (!editor) return;
      // A field that was never entered has its cursor at the start, where nobody expects the name.
      const { doc, selection } = editor.state;
      const { from, to } = selection.main.to === 0 ? { from: doc.length, to: doc.length } : selection.main;
      const insert = /\$\{\{(?:(?!\}\}).)*$/s.test(doc.sliceString(0, from)) ? name : `\${{ ${name} }}`;
      editor.dispatch({ changes: { from, to, insert }, selection: { anchor: from + insert.length } });
      editor.focus();
    },
  }));

  return (
    <div ref={parent} className={`editor ${shape}${invalid ? " invalid" : ""}`} data-language={language} />
  );
}
