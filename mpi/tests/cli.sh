#!/bin/bash
# cli.sh RICCI RICCI-MPI MPIEXEC -n: ricci-mpi must give what ricci does.
set -euo pipefail
ricci=$1
ricci_mpi=("$3" "$4" 3 "$2")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# agrees INDEX ARGUMENTS...
agrees() {
  rm -rf one many
  diff <("$ricci" eval "${@:2}" --json -o one/) <("${ricci_mpi[@]}" eval "${@:2}" --json -o many/ --split "$1")
  diff -r one many
}

# refuses TEXT ARGUMENTS...
refuses() {
  local status=0
  "${ricci_mpi[@]}" eval "${@:2}" -o refused.npy 2>errors || status=$?
  [[ $status == 1 ]] && grep -q "$1" errors && ! compgen -G 'refused*' || { cat errors; exit 1; }
}

"$ricci" eval 'a[i,j] := (7i + 3j) % 11 (i in 0:5, j in 0:7)' -o a.npy
agrees j 'd[i,j] := a[row=i, col=j+1] - a[row=i, col=j] * w[j]; s[i] := d[i,j]' --outputs d,s \
  a=a.npy 'w=[1,2,3,4,5,6]' --origin a=-1,2 --origin w=2 --axes a=row,col
agrees j 'y[i,j] := x[i,j] + z[j] + one[j,i]' x=rand:3x2:float32 z=randn:2:complex128:7 one=ones:2x3 --origin x=4,0 \
  --origin one=0,4
refuses 'it is serial' 'x[t] = x[t-1] + 1 (t in 1:4 serial)' 'x=[1,2,3,4]' --split t
refuses 'bounds error: on rank 2' 'y[k] := x[at[k]]' 'x=[1,2]' 'at=[0,1,5]' --split k
