// How many columns of a terminal a text takes. Terminals differ on joined emoji, so those are counted in full.
const ASCII = /^[ -~]*$/;
// U+FE0F is a mark too, but it widens the character before it.
const NO_WIDTH = /(?!\ufe0f)[\p{Mn}\p{Me}\u200b-\u200f\u2060\ufeff]/u;
const WIDE =
  /[\p{Emoji_Presentation}\u1100-\u115f\u2329\u232a\u2e80-\u303e\u3041-\ua4cf\ua960-\ua97f\uac00-\ud7a3\uf900-\ufaff\ufe10-\ufe19\ufe30-\ufe6f\uff01-\uff60\uffe0-\uffe6\u{16fe0}-\u{1b2ff}\u{1f200}-\u{1f2ff}\u{20000}-\u{3fffd}]/u;

function columnsOf(character: string): number {
  return NO_WIDTH.test(character) ? 0 : WIDE.test(character) ? 2 : 1;
}

export function widthOf(text: string): number {
  return ASCII.test(text) ? text.length : [...text].reduce((sum, character) => sum + columnsOf(character), 0);
}

/** The spaces that fill the text up to that width. */
export function padding(text: string, width: number): string {
  return " ".repeat(Math.max(0, width - widthOf(text)));
}

/** As much of the start as fits. */
export function startWithin(text: string, width: number): string {
  return fitting([...text], width).join("");
}

/** As much of the end as fits. */
export function endWithin(text: string, width: number): string {
  return fitting([...text].reverse(), width).reverse().join("");
}

function fitting(characters: string[], width: number): string[] {
  let used = 0;
  const over = characters.findIndex((character) => (used += columnsOf(character)) > width);
  return over < 0 ? characters : characters.slice(0, over);
}
