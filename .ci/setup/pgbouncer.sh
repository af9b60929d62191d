# PgBouncer, in the version of this Debian release. It is unpacked and not installed, which needs
# no root and starts no service.
pooler="${XDG_CACHE_HOME:-$HOME/.cache}/mapae-ci/pgbouncer"
[ -x "$pooler/bin/pgbouncer" ] || (
    mkdir -p "$pooler"/{bin,lists/partial,cache}
    cd "$pooler"
    apt=(-qq -o "Dir::State::Lists=$pooler/lists" -o "Dir::Cache=$pooler/cache"
        -o "APT::Sandbox::User=$(id -un)" -o Acquire::Retries=3)
    apt-get "${apt[@]}" update
    libraries=$(apt-cache "${apt[@]}" depends pgbouncer | grep -oE 'lib(event|c-?ares)\S*')
    apt-get "${apt[@]}" download pgbouncer $libraries
    for package in *.deb; do dpkg -x "$package" files; done
    printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' \
        "$(echo "$pooler"/files/usr/lib/*-linux-gnu)" "$pooler/files/usr/sbin/pgbouncer" >bin/pgbouncer
    chmod +x bin/pgbouncer
    rm -r lists cache ./*.deb
)
export PATH="$PATH:$pooler/bin"
