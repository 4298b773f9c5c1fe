# After prelude.sh, with SIZE, LAUNCH and some of the library's pieces in base64 as arguments.
# Adds those to the earlier ones. Says "missing" until the host has the library.
size=$1 part=$folder/.$2.$PMI_RANK
shift 2
whole() { [ -f "$1" ] && [ "$(wc -c <"$1")" -eq "$size" ]; }

if ! whole "$library"; then
    for piece; do
        printf %s "$piece" | base64 -d >>"$part" || fail "cannot write to $folder"
    done
    whole "$part" || { echo missing; exit; }
    place "$part"
fi
rm -f "$part"
