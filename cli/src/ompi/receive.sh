# After prelude.sh, with the aliases as arguments: places the library that mpirun preloaded.
session=${OMPI_MCA_orte_jobfam_session_dir:-$PMIX_SERVER_TMPDIR}
preloaded=$session/dev/stdin
[ -f "$preloaded" ] || preloaded=$session/stdin
[ -n "$session" ] && [ -f "$preloaded" ] || {
    echo "tagwire: mpirun did not bring $name to $(uname -n); set XDG_CACHE_HOME to a shared folder" >&2
    exit 1
}
place "$preloaded"
for alias; do
    ln -s "$name" "$folder/$alias" 2>/dev/null || [ -e "$folder/$alias" ] ||
        fail "cannot write $folder/$alias"
done
