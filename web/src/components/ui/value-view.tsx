/** Show a value of a run: a table as a table, text as text, anything else as JSON. Never as markup. */

import { plural } from "@/lib/format";
import { asText, formatJson, isMapping, isNumber, type Mapping } from "@/lib/json";

interface Table {
  columns: string[];
  types?: string[];
  rows: Mapping[];
  total: number;
  total_columns?: number;
}

const CUT_LIST = /^… \(([\d,]+) items\)$/;
const MOST_COLUMNS = 40;

/** A table's preview, or a list of flat rows, which may end with the note that it was cut. */
export function asTable(value: unknown): Table | undefined {
  if (isMapping(value)) {
    const { columns, types, rows, total } = value;
    const isTable = [columns, types, rows].every(Array.isArray) && typeof total === "number";
    return isTable && (rows as unknown[]).every(isMapping) ? (value as unknown as Table) : undefined;
  }
  if (!Array.isArray(value)) return undefined;
  const cut = CUT_LIST.exec(asText(value.at(-1)));
  const rows: unknown[] = cut ? value.slice(0, -1) : value;
  if (!rows.every(isMapping)) return undefined;
  const columns = [...new Set(rows.flatMap(Object.keys))];
  if (columns.length === 0 || columns.length > MOST_COLUMNS) return undefined;
  return { columns, rows, total: cut ? Number(cut[1]?.replaceAll(",", "")) : rows.length };
}

function Cell({ value }: { value: unknown }) {
  if (value === null || value === undefined) return <td className="null">{value === null && "null"}</td>;
  return <td className={isNumber(value) ? "number" : ""}>{asText(value)}</td>;
}

function TableView({ table: { columns, types, rows, total, total_columns } }: { table: Table }) {
  return (
    <div className="value table">
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: a scrolling region must be reachable by keyboard */}
      <div className="value-scroll" tabIndex={0}>
        <table>
          <thead>
            <tr>
              {columns.map((column, index) => (
                <th key={index}>
                  {asText(column)}
                  {types && <small>{asText(types[index])}</small>}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.map((row, rowIndex) => (
              <tr key={rowIndex}>
                {columns.map((column, index) => (
                  <Cell key={index} value={row[column]} />
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      <p className="value-note">
        {rows.length < total && `First ${rows.length} of `}
        {plural(total, "row")}
        {total_columns && `, first ${columns.length} of ${plural(total_columns, "column")}`}
      </p>
    </div>
  );
}

function show(value: unknown): string {
  if (typeof value === "string" && value !== "") return value;
  const isFlat = Array.isArray(value) && value.every((item) => isNumber(item) || typeof item === "boolean");
  return isFlat ? `[${value.map(asText).join(", ")}]` : formatJson(value, 2);
}

export function ValueView({ value }: { value: unknown }) {
  const table = asTable(value);
  if (table) return <TableView table={table} />;
  return <pre className="value">{show(value)}</pre>;
}
