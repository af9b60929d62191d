# A browser, a virtual display and Hangul glyphs for the screen tests.
if ! command -v chromium >/dev/null || ! command -v Xvfb >/dev/null || [ -z "$(fc-list :lang=ko)" ]; then
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq chromium xvfb fonts-noto-cjk tk
fi
