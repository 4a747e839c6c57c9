# What the host asks of a checkout. Bash runs this in the jail, in the folder that holds the checkout.
#
# Git is given the read-only mirror as its repository, so it reads no config or hook that the agent could write, and runs
# no program of the agent's. An agent whose shell needs approval therefore cannot run code through these steps.
set -euo pipefail
action=$1 name=$2 mirror=$3 base=$4 limit=$5
shift 5
scratch=$PWD/.$name.tmp result=$PWD/.$name.out
set_up=$PWD/.$name.set-up # what the set-up did, kept apart from .git, which an agent may delete

cd -- "$name"
own=$PWD/.git
rm -rf -- "$scratch" "$result"
mkdir -p -- "$scratch/objects/info"
trap 'rm -rf -- "$scratch"' EXIT
printf '%s\n' "$mirror/objects" "$own/objects" >"$scratch/objects/info/alternates"
unset "${!GIT_@}"
export LC_ALL=C GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_ALLOW_PROTOCOL=none
export GIT_DIR=$mirror GIT_WORK_TREE=$PWD GIT_INDEX_FILE=$scratch/index GIT_OBJECT_DIRECTORY=$scratch/objects

git() { command git -c core.safecrlf=false -c core.quotePath=false "$@"; }

matching() { grep "$@" || [ $? = 1 ]; }

# Tells the host of the first few paths that it is given.
report() { sed -n "1,5s/^/$1: /p" | cut -c1-150 >&2; }

untracked() {
  local file excluded=()
  for file in "$set_up/added" "$own/info/exclude"; do
    [ ! -f "$file" ] || excluded+=("--exclude-from=$file")
  done
  git ls-files -z --others --exclude-standard "${excluded[@]}" "$@"
}

changed() { git diff-files --ignore-submodules=dirty "$@"; }

index_version() { stat -c '%i %z' -- "$own/index"; }

# The checkout's index knows of ignored files that were added on purpose, and which files need not be read.
load_index() {
  local loaded
  if { loaded=$(index_version) && cp -p -- "$own/index" "$scratch/index" && git ls-files -- none; } &>/dev/null; then
    # The host wrote it as another user, so the first refresh reads every file. Handing it back saves doing that again.
    git update-index -q --unmerged --ignore-submodules --refresh
    cp -p -- "$scratch/index" "$scratch/refreshed"
    [ "$(index_version)" != "$loaded" ] || mv -- "$scratch/refreshed" "$own/index" 2>/dev/null || true
  else
    rm -f -- "$scratch/index"
    git read-tree "$base"
    git update-index -q --refresh
  fi
}

refuse_huge_files() {
  changed -z --name-only | cat - "$scratch/untracked" | sed -z '\|/$|d; s|^|./|' |
    du --bytes --count-links "--threshold=$((limit + 1))" --files0-from=- | cut -f2- | cut -c3- >"$scratch/huge"
  report huge <"$scratch/huge"
  [ ! -s "$scratch/huge" ]
}

# Git takes a file for changed if it was committed with line endings that its attributes would now convert.
keep_identical_files() {
  changed --raw | matching -aE '^:(100...) \1 ' >"$scratch/suspects"
  cut -f2 "$scratch/suspects" | git hash-object --no-filters --stdin-paths | paste -d '' - "$scratch/suspects" |
    matching -aE '^(\w{40}):\w+ \w+ \1 ' | cut -f2 | git update-index --assume-unchanged --stdin
}

# `git add` would run git inside any nested repository. A patch could only name such a repository's commit.
add_files() {
  changed -z --name-only | cat - "$scratch/untracked" | sed -z '\|/$|d' |
    git update-index -z --add --remove --replace --stdin
  git ls-files --stage | matching -a '^160000 ' | cut -f2 >"$scratch/nested"
  git update-index --force-remove --stdin <"$scratch/nested"
  sed -zn 's|/$||p' "$scratch/untracked" | tr '\0' '\n' | cat - "$scratch/nested" | report nested
}

# Puts back each file that is still as the set-up left it.
undo_set_up() {
  [ -s "$set_up/edits" ] || return 0
  git diff-index --cached "$base" | matching -aFxf "$set_up/edits" >"$scratch/edits"
  sed -E 's/^:(\w+) \w+ (\w+) \w+ \w+/\1 \2/' "$scratch/edits" | git update-index --index-info
  cut -f2 "$scratch/edits" | report set-up
}

# Brings the index to the files as they are now.
snapshot() {
  {
    changed -z --name-only --diff-filter=D | git update-index -z --force-remove --stdin &&
      untracked >"$scratch/untracked"
  } 2>"$scratch/warnings" || { cat -- "$scratch/warnings" >&2 && return 1; }
  # A folder that cannot be read is only a warning to git.
  ! grep 'Permission denied' "$scratch/warnings" >&2 || return 1
  refuse_huge_files
  keep_identical_files
  add_files
  undo_set_up
}

# Keeps one byte more than the limit, which tells the host that it was passed.
bounded() {
  "$@" | head -c "$((limit + 1))" >"$result" || [ "$(wc -c <"$result")" -gt "$limit" ]
}

load_index
case $action in
  note-set-up)
    rm -rf -- "$set_up"
    mkdir -- "$set_up"
    untracked --directory | sed -z 's/[][*?\\ ]/\\&/g; s/\n/?/g; s|^|/|' | tr '\0' '\n' >"$scratch/patterns"
    tee -- "$set_up/added" <"$scratch/patterns" >>"$own/info/exclude"
    snapshot
    git diff-index --cached "$base" >"$set_up/edits"
    ;;
  patch)
    snapshot
    tree=$(git write-tree)
    difference() {
      git diff-tree -r --quiet "$base" "$tree" && return
      printf 'base-commit: %s\n\n' "$base"
      local renames=--find-renames
      # `git apply` refuses files under the old name of a link that was renamed.
      ! grep -q '^:120000' < <(git diff-tree -r "$base" "$tree") || renames=--no-renames
      git -c core.quotePath diff-tree -r --patch --binary "$renames" "$base" "$tree"
    }
    bounded difference
    ;;
  pack)
    agent=$1 message=$2
    snapshot
    tree=$(git write-tree)
    # With .git deleted or made anew, there may be no commit of the agent's.
    commit=$(unset GIT_OBJECT_DIRECTORY && GIT_DIR=$own git rev-parse --verify HEAD 2>/dev/null) || commit=$base
    if [ "$(git rev-parse "$commit^{tree}")" != "$tree" ]; then
      commit=$(git -c "user.name=$agent" -c "user.email=$agent@a2a.invalid" commit-tree -p "$commit" -m "$message" "$tree")
    fi
    bounded git pack-objects --quiet --revs --stdout <<<"$commit"$'\n'"^$base"
    echo "commit $commit" >&2
    ;;
esac
