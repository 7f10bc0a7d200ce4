# Completion for bash. It reads the command's --help, which comes from the tables of options.

_voxgrad() {
    local program=${1/#\~\//$HOME/} word=$2 previous=$3 command=${COMP_WORDS[1]} words="" help
    COMPREPLY=()
    # Bash cuts --flag=value into three words.
    [ "$word" != = ] || word=""
    [ "$previous" != = ] || previous=${COMP_WORDS[COMP_CWORD - 2]}
    if [ "$COMP_CWORD" -eq 1 ] || [ "$command" = help ]; then
        words="$("$program" --help 2>/dev/null | sed -nE 's/^  ([a-z]+)  .*/\1/p') --help --version"
    else
        help=$("$program" help "$command" 2>/dev/null)
        if [[ $word == -* ]]; then
            words="$(sed -nE 's/^  (--[a-z-]+) .*/\1/p' <<<"$help") --help"
        elif [[ $previous =~ ^--[a-z-]+$ ]]; then
            # The help of a flag with fixed values lists them first, or after a colon: "f32, tf32 or mixed".
            local value='[a-z0-9.-]+'
            words=$(sed -nE "s/^  $previous [A-Z]+ +([^:]*: )?(($value, )*$value) or ($value)([,;]| \(|$).*/\2 \4/p" <<<"$help")
        fi
    fi
    [ -z "$words" ] || mapfile -t COMPREPLY < <(compgen -W "${words//,/}" -- "$word")
}

complete -o default -F _voxgrad voxgrad
