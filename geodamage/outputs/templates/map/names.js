// Names as people type them: in any case, without accents, shortened, or with a letter wrong.
const PLAIN_LETTERS = { ı: "i", ł: "l", đ: "d", ø: "o", ß: "ss" };
// The words for kinds of street and district, each followed by its other forms.
const KINDS = [
  "sokak sk sok sokagi", "cadde cd cad caddesi", "bulvar blv bul bulv bulvari", "mahalle mh mah mahallesi",
  "street st", "road rd", "lane ln", "avenue av ave avenida", "boulevard blvd bd",
  "calle cl", "carrera cra", "via v", "jalan jl jln",
].map((forms) => forms.split(" "));
const KIND_OF = new Map(KINDS.flatMap((forms) => forms.map((form) => [form, forms[0]])));

const folded = (text) => text.normalize("NFKD").toLowerCase().replace(/\p{M}/gu, "")
  .replace(/[ıłđøß]/g, (letter) => PLAIN_LETTERS[letter]);
const piecesOf = (text) => folded(text).match(/\p{L}+|\p{N}+/gu) ?? [];
const squeezed = (text) => piecesOf(text).join("");
const idForms = (id) => [id, id.split("/").pop()].map(squeezed); // in a merged map, with or without its town
const typedId = (text) => squeezed(text.replace(/^\s*(site|worksite|block)\s/i, ""));
const nameWords = (text) => piecesOf(text).map((word) => KIND_OF.get(word) ?? word);
const nameKey = (text) => nameWords(text).join(" ");
const eachName = (text) => text?.split(" / ") ?? []; // a line that was merged has several

// One letter wrong, lost, added or swapped. A wrong digit is another street, and no slip.
function isSlip(typed, word) {
  if (typed.length < 3 || word.length < 4 || /\d/.test(typed)) return false;
  let same = 0;
  while (same < typed.length && typed[same] === word[same]) same++;
  const a = typed.slice(same), b = word.slice(same);
  return a.slice(1) === b.slice(1) || a.slice(1) === b || a === b.slice(1) || a[1] + a[0] + a.slice(2) === b;
}

// Each way for a typed word to fit, the best first.
const FITS = [
  (typed, word) => word === typed,
  (typed, word) => word.startsWith(typed) || (typed.length > 3 && !/\d/.test(typed) && word.includes(typed)),
  (typed, word) => word.startsWith(typed) || isSlip(typed, word),
];

// Returns the entries that fit best. Each has `names`, as lists of words, and one name must hold all that was typed.
function named(entries, text) {
  const all = nameWords(text), telling = all.filter((word) => !KIND_OF.has(word));
  const fitting = (fits, words) => entries.filter(({ names }) =>
    words.length && names.some((name) => words.every((typed) => name.some((word) => fits(typed, word)))));
  for (const fits of FITS) {
    for (const words of [all, telling]) { // a caller may have the kind of street wrong
      const found = fitting(fits, words);
      if (found.length) return found;
    }
  }
  return [];
}
