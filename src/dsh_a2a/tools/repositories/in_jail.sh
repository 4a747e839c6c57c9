# What the host asks of a checkout. Bash runs this in the jail, in the folder that holds the checkout.
#
# Git is given the read-only mirror as its repository, so it reads no config or hook that the agent could write, and runs
# no program of the agent's. An agent whose shell needs approval therefore cannot run code through these steps.
set -euo pipefail
action=$1 name=$2 mirror=$3 base=$4 limit=$5
shift 5
scratch=$PWD/.$name.tmp result=$PWD/.$name.out

cd -- "$name"
own=$PWD/.git
rm -rf -- "$scratch" "$result"
mkdir -p -- "$scratch/objects/info"
trap 'rm -rf -- "$scratch"' EXIT
printf '%s\n' "$mirror/objects" "$own/objects" >"$scratch/objects/info/alternates"
unset "${!GIT_@}"
export LC_ALL=C GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_ALLOW_PROTOCOL=none
export GIT_DIR=$mirror GIT_WORK_TREE=$PWD GIT_INDEX_FILE=$scratch/index GIT_OBJECT_DIRECTORY=$scratch/objects

git() { command git -c core.checkStat=minimal "$@"; }

untracked() {
  local excluded=()
  [ ! -f "$own/info/exclude" ] || excluded=("--exclude-from=$own/info/exclude")
  git ls-files -z --others --exclude-standard "${excluded[@]}" "$@"
}

changed() { git diff-files -z --name-only --ignore-submodules=dirty "$@"; }

# Prints the id of a tree of the files as they are now. `git add` would run git inside any nested repository.
snapshot() {
  local status=0
  {
    changed --diff-filter=D | git update-index -z --force-remove --stdin &&
      { changed && untracked; } | git update-index -z --add --remove --replace --stdin &&
      git write-tree
  } 2>"$scratch/warnings" || status=$?
  cat -- "$scratch/warnings" >&2
  # A folder that cannot be read is only a warning to git.
  ! grep -q 'Permission denied' "$scratch/warnings" && return "$status"
}

# Keeps one byte more than the limit, which tells the host that it was passed.
bounded() {
  "$@" | head -c "$((limit + 1))" >"$result" || [ "$(wc -c <"$result")" -gt "$limit" ]
}

# The checkout's index saves reading every file, and knows of ignored files that were added on purpose.
{ cp -p -- "$own/index" "$scratch/index" && git ls-files -- none; } >/dev/null 2>&1 ||
  { rm -f -- "$scratch/index" && git read-tree "$base"; }

case $action in
  ignore-untracked)
    untracked --directory | sed -z 's/[][*?\\ ]/\\&/g; s/\n/?/g; s|^|/|' | tr '\0' '\n' >"$scratch/patterns"
    cat -- "$scratch/patterns" >>"$own/info/exclude"
    ;;
  patch)
    tree=$(snapshot)
    difference() {
      git diff-tree -r --quiet "$base" "$tree" && return
      printf 'base-commit: %s\n\n' "$base"
      local renames=--find-renames
      # `git apply` refuses files under the old name of a link that was renamed.
      ! grep -q '^:120000' < <(git diff-tree -r "$base" "$tree") || renames=--no-renames
      git diff-tree -r --patch --binary "$renames" "$base" "$tree"
    }
    bounded difference
    ;;
  pack)
    agent=$1 message=$2
    tree=$(snapshot)
    commit=$(unset GIT_OBJECT_DIRECTORY && GIT_DIR=$own git rev-parse --verify HEAD)
    if [ "$(git rev-parse "$commit^{tree}")" != "$tree" ]; then
      commit=$(git -c "user.name=$agent" -c "user.email=$agent@a2a.invalid" commit-tree -p "$commit" -m "$message" "$tree")
    fi
    bounded git pack-objects --quiet --revs --stdout <<<"$commit"$'\n'"^$base"
    echo "commit $commit"
    ;;
esac
