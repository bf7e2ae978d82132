#!/bin/sh
# Turns fleet's lines of "ADDRESS:PORT NAME" into nginx's.
set -e
sed 's/^\([^ ]*\) .*/server \1;/' /run/fleet/endpoints/web@.service >/run/edge/upstream.new
mv /run/edge/upstream.new /run/edge/upstream.conf
