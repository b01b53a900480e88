import { shellWord } from "../../../core/text.ts";
import { type Completions, valueArms, valuedGlobals, type Word } from "./pages.ts";

/** It needs nothing from the bash-completion package. */
export function bashScript(completions: Completions): string {
  const { pages, globals } = completions;
  const names = (words: Word[]): string => shellWord(words.map((word) => word.name).join(" "));
  const pageArms = pages.map((page) =>
    `    "${page.path}") words=${names(page.words)} flags=${names(page.flags)}${page.files ? " files=1" : ""} ;;`
  );
  return `# bash completion for quorate
_quorate_words() {
  local word
  for word in $1; do [[ $word == "$current"* ]] && COMPREPLY+=("$word"); done
  return 0
}

_quorate_files() {
  compopt -o default 2>/dev/null
  return 0
}

_quorate() {
  local IFS=$' \\t\\n' page=quorate words= flags= files= i
  local current=\${COMP_WORDS[COMP_CWORD]-} flag=\${COMP_WORDS[COMP_CWORD - 1]}
  COMPREPLY=()
  for ((i = 1; i < COMP_CWORD; i++)); do
    case \${COMP_WORDS[i]} in
      --) _quorate_files; return ;;
      ${valuedGlobals(completions).join("|")})
        [[ \${COMP_WORDS[i + 1]-} == = ]] && ((i++))
        ((i++))
        continue
        ;;
    esac
    case "$page \${COMP_WORDS[i]}" in
      ${pages.map((page) => `"${page.path}"`).join("|")}) page+=" \${COMP_WORDS[i]}" ;;
    esac
  done
  # bash splits --flag=value into three words.
  if [[ $current == = ]]; then current=; elif [[ $flag == = ]]; then flag=\${COMP_WORDS[COMP_CWORD - 2]}; fi
  case "$page $flag" in
${
    valueArms(completions, ({ files, choices }) =>
      files ? "_quorate_files" : `_quorate_words ${shellWord(choices.join(" "))}`)
  }
  esac
  case $page in
${pageArms.join("\n")}
  esac
  if [[ $current == -* ]]; then
    _quorate_words "$flags "${names(globals)}
  elif [[ $files ]]; then
    _quorate_files
  else
    _quorate_words "$words"
  fi
}

complete -F _quorate quorate`;
}
