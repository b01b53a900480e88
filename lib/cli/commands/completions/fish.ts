import { type Completions, type FlagWord, valuedGlobals } from "./pages.ts";

export function fishScript(completions: Completions): string {
  const { pages, globals } = completions;
  const lines = pages.flatMap(({ path, words, files, flags }) => {
    const start = `complete -c quorate -n ${fishWord(`__quorate_on "${path}"`)}`;
    return [
      ...words.map(({ name, help }) => `${start} -a ${fishWord(name)} -d ${fishWord(help)}`),
      ...(files ? [`${start} -F`] : []),
      ...flags.map((flag) => `${start} ${flagOptions(flag)}`),
    ];
  });
  return `# fish completion for quorate
function __quorate_on
    set -l page quorate
    set -l is_value false
    for word in (commandline -opc)[2..-1]
        if $is_value
            set is_value false
        else if test "$word" = --
            set page CMD
            break
        else if contains -- $word ${valuedGlobals(completions).join(" ")}
            set is_value true
        else if contains -- "$page $word" ${pages.map((page) => fishWord(page.path)).join(" ")}
            set page "$page $word"
        end
    end
    test "$page" = "$argv[1]"
end

complete -c quorate -e
complete -c quorate -f
complete -c quorate -n '__quorate_on CMD' -F
${[...globals.map((flag) => `complete -c quorate ${flagOptions(flag)}`), ...lines].join("\n")}`;
}

function flagOptions({ name, help, value }: FlagWord): string {
  const choices = value?.choices.length ? ` -a ${fishWord(value.choices.join(" "))}` : "";
  return `-l ${name.slice(2)}${!value ? "" : value.files ? " -r -F" : ` -x${choices}`} -d ${fishWord(help)}`;
}

/** Unlike a POSIX shell, fish reads backslashes inside single quotes. */
function fishWord(text: string): string {
  return `'${text.replace(/['\\]/g, "\\$&")}'`;
}
