#!/bin/bash
# The controller's container: start the controller and dashboard, make a first run, and stay up.
set -eu

# Become the owner of ./runs, so that run folders are theirs. The group has the token and the cache.
if [[ ${1-} != unprivileged ]]; then
  exec setpriv --reuid "$(stat -c %u /runs)" --regid "$(stat -c %g /runs)" --groups splitbed \
    --inh-caps -all "$0" unprivileged
fi

for package in controller device_agent edge_server splitbed splitcore; do
  if ! diff -rq -x __pycache__ -x '.*' $package /opt/venv/lib/python*/site-packages/$package >/dev/null; then
    echo "the source has changed since the image was built; to use it, run 'docker compose up --build'"
    break
  fi
done

python -m controller --listen 0.0.0.0:50051 &
controller=$! client=
# The dashboard ends with the container. Compose publishes its port only on the host's 127.0.0.1.
# Its printed address includes a token, and is printed again after the first run.
dashboard=$(mktemp)
splitbed dashboard --attach 127.0.0.1:50051 --listen "0.0.0.0:$SPLITBED_DASHBOARD_PORT" |
  tee "$dashboard" &
# This file names the folder of a run that has not ended. Each scenario and clock has its own.
left=/unfinished/$(sha256sum <<<"$SPLITBED_SCENARIO $SPLITBED_CLOCK" | cut -c1-16)
if [[ -s $left && -f $(<"$left")/scenario.yaml ]]; then
  splitbed resume "$(<"$left")" --attach 127.0.0.1:50051 --no-dashboard &
  client=$!
elif [[ -n $SPLITBED_SCENARIO ]]; then
  if [[ $SPLITBED_SCENARIO == quickstart ]]; then
    SPLITBED_CLOCK=${SPLITBED_CLOCK:-realtime}
  fi
  name=${SPLITBED_SCENARIO##*/}
  echo "runs/$(date +%Y%m%d-%H%M%S)-${name%.*}" >"$left"
  splitbed run "$SPLITBED_SCENARIO" ${SPLITBED_CLOCK:+--set "clock=$SPLITBED_CLOCK"} \
    --out "$(<"$left")" --attach 127.0.0.1:50051 --no-dashboard &
  client=$!
fi

# Stop the client first: it has the controller end the run cleanly, and saves the model.
stop() {
  if [[ -n $client ]]; then
    kill "$client" 2>/dev/null && wait "$client" || true
  fi
  kill "$controller"
  wait "$controller"
  exit
}
trap stop TERM INT

if [[ -n $client ]]; then
  wait "$client" || true
  client=
  # If the controller has died, this probe fails and ends the container, which compose restarts.
  python -m splitcore.wire.probe 127.0.0.1:50051
  rm -f "$left"
fi
echo "the testbed is up: use it with 'splitbed run FILE --attach HOST:PORT', or stop it with Ctrl-C"
sed 's/^dashboard/its latest run is/' "$dashboard"
wait "$controller"
