# receive.sh FOLDER LIBRARY SHA256 LAUNCH ALIAS...: adds the pieces in the environment to those that
# this launch brought before, and says "missing" until the host has the library.
# The rules are those of cache.rs and unpack.rs, for a host that has no tagwire command.
folder=$1 library=$1/$2 name=$2 sum=$3 part=$1/.$4.${OMPI_COMM_WORLD_RANK:-$PMI_RANK}
shift 4
pieces=$PIECE_0$PIECE_1$PIECE_2$PIECE_3$PIECE_4$PIECE_5$PIECE_6$PIECE_7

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

sound() { [ -f "$1" ] && [ "$(sha256sum <"$1")" = "$sum  -" ]; }
if ! sound "$library"; then
    printf %s "$pieces" | tr . = | base64 -d >>"$part" || fail "cannot write to $folder"
    sound "$part" || { echo missing; exit; }
    ln "$part" "$library" 2>/dev/null || sound "$library" || mv "$part" "$library" ||
        fail "cannot write $library"
fi
rm -f "$part"
for alias; do
    ln -s "$name" "$folder/$alias" 2>/dev/null || [ -e "$folder/$alias" ] ||
        fail "cannot write $folder/$alias"
done
