# Takes FOLDER and NAME from the arguments, and defines `place FILE`, which makes FILE that library.
# The rules are those of cache.rs and unpack.rs, for a host that has no tagwire command.
folder=$1 library=$1/$2 name=$2
shift 2

fail() {
    printf 'tagwire: on %s, %s; set XDG_CACHE_HOME to a path that is yours on every host\n' \
        "$(uname -n)" "$1" >&2
    exit 1
}

umask 077
mkdir -p "$folder" || fail "cannot create $folder"
above=$folder
while [ -n "$above" ]; do
    unsafe=$(find -H "$above" -maxdepth 0 \( ! -uid "$(id -u)" ! -uid 0 ! -uid "$(stat -c %u /)" \
        -o -perm -0002 ! -perm -1000 \))
    [ -z "$unsafe" ] || fail "another user controls $above"
    above=${above%/*}
done

place() {
    cmp -s "$1" "$library" && return
    copy=$(mktemp "$folder/.XXXXXX") || fail "cannot write to $folder"
    trap 'rm -f "$copy"' EXIT
    cat "$1" >"$copy" || fail "cannot write to $folder"
    ln "$copy" "$library" 2>/dev/null || cmp -s "$copy" "$library" || mv "$copy" "$library" ||
        fail "cannot write $library"
}
