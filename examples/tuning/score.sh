#!/bin/sh
# Reads the digits model's reply to an exam, and says how many of its answers are right. Needs jq.
jq -r --slurpfile right "$(dirname "$0")/answers.json" \
  '.error // ([.outputs.digit.data, $right[0]] | transpose | "\(map(select(.[0] == .[1])) | length) of \(length) right")'
