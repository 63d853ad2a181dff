/** Hand the user a file. */

export function download(filename: string, content: string | Blob): void {
  const link = Object.assign(document.createElement("a"), {
    download: filename,
    href: URL.createObjectURL(new Blob([content])),
  });
  link.click();
  URL.revokeObjectURL(link.href);
}
