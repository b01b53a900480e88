import { shellWord } from "../../../core/text.ts";
import { type Completions, valueArms, valuedGlobals, type Word } from "./pages.ts";

/** It works both as a file named `_quorate` on `fpath` and when sourced after `compinit`. */
export function zshScript(completions: Completions): string {
  const { pages, globals } = completions;
  const described = (words: Word[]): string =>
    `(${words.map(({ name, help }) => `\n        ${shellWord(`${name}:${help}`)}`).join("")})`;
  const pageArms = pages.map((page) =>
    `    "${page.path}")\n      next=${described(page.words)}\n      flags=${described(page.flags)}\n` +
    `      ${page.files ? "files=1 " : ""};;`
  );
  const offer = ({ files, choices }: { files: boolean; choices: readonly string[] }): string =>
    files ? "_files" : choices.length > 0 ? `compadd -- ${choices.map(shellWord).join(" ")}` : "_message value";
  return `#compdef quorate
_quorate() {
  local page=quorate flag=\${words[CURRENT - 1]} files= i
  local -a next flags
  for ((i = 2; i < CURRENT; i++)); do
    case \${words[i]} in
      --) shift $i words; ((CURRENT -= i)); _normal; return ;;
      ${valuedGlobals(completions).join("|")}) ((i++)); continue ;;
    esac
    case "$page \${words[i]}" in
      ${pages.map((page) => `"${page.path}"`).join("|")}) page+=" \${words[i]}" ;;
    esac
  done
  if [[ $PREFIX == --*=* ]]; then
    flag=\${PREFIX%%=*}
    compset -P 1 '*='
  fi
  case "$page $flag" in
${valueArms(completions, offer)}
  esac
  case $page in
${pageArms.join("\n")}
  esac
  if [[ $PREFIX == -* ]]; then
    flags+=${described(globals)}
    _describe -t options flag flags
  elif [[ -n $files ]]; then
    _files
  else
    _describe -t commands command next
  fi
}

if [[ \${funcstack[1]-} == _quorate ]]; then _quorate "$@"; else compdef _quorate quorate; fi`;
}
