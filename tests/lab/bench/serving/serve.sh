#!/bin/sh
# serve NAME: nginx on $PORT, as one process. /health fails while /run/sick exists. /health and /noted
# leave their time in /run/NAME.log.
set -eu
# shellcheck disable=SC3045 # dash has both options
ulimit -n "$(ulimit -Hn)"
cat >"/run/$1.conf" <<END
daemon off;
master_process off;
pid /run/$1.pid;
error_log stderr crit;
events { worker_connections ${CONNECTIONS:-64}; }
http {
    log_format noted '\$msec \$uri \$status';
    access_log off;
    sendfile on;
    keepalive_requests 1000000000;
    server {
        listen $PORT backlog=4096;
        location = /small { return 200 hello; }
        location = /large { root /run; }
        location = /noted { access_log /run/$1.log noted; return 200; }
        location = /health {
            access_log /run/$1.log noted;
            if (-e /run/sick) { return 500; }
            return 200;
        }
    }
}
END
exec nginx -e stderr -c "/run/$1.conf"
