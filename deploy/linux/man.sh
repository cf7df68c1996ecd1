#!/usr/bin/env bash
# man.sh BINARY prints tensord(1). Commands and options come from --help, so that they are written once.
set -euo pipefail
binary=$1

help_as_roff() {
    "$binary" "$1" --help | sed -E '
        s/\\/\\e/g; s/-/\\-/g
        /^$/d
        s/^Usage: (.*)/.SS "\1"/
        s/^  (\\-\\-[^ ]+( [^ ]+)?) *(.*)/.TP\n\\fB\1\\fR\n\3/; s/\n$//
        s/^  (tensord .*)/.EX\n\1\n.EE/
        s/^([A-Z][a-z]+:?)$/.PP\n.I \1/
        s/^ +//'
}

cat <<END
.TH TENSORD 1 $(date --utc --reference="$binary" +%F) "$("$binary" --version)"
.SH NAME
tensord \- serve ONNX, TensorFlow and JSON graphs over HTTP
.SH SYNOPSIS
.B tensord
.I COMMAND
.RI [ OPTION ]...
.SH DESCRIPTION
.B tensord
runs models on CPUs for clients of Triton, KServe and TensorFlow Serving.
It keeps a tree of scopes, in which each client has its own variables over shared weights.
A running server has a console at / and describes its API at /openapi.yaml.
.SH COMMANDS
$(for command in $("$binary" --help | sed -nE 's/^  tensord ([a-z][a-z-]*).*/\1/p'); do help_as_roff "$command"; done)
.SH SIGNALS
.TP
.BR SIGTERM ", " SIGINT
Finish the requests in flight, and exit.
.TP
.B SIGHUP
Look for changed models, keys and certificates at once.
.SH FILES
.TP
.I /etc/default/tensord
Variables for tensord.service.
.TP
.I /var/lib/tensord/models
The models that tensord.service serves.
.SH EXIT STATUS
0 on success, 2 for a wrong command line, and 1 for any other failure.
END
