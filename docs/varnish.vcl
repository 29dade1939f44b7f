# Varnish in front of `freshline serve`, purged by `freshline relay`. It needs the xkey module.
#
# Visitors can read the caches that set `downstream`, and do nothing else. If the server has a `token`, start
# varnishd with that token in the environment variable FRESHLINE_TOKEN.
vcl 4.1;

import std;
import xkey;

backend freshline {
    .host = "127.0.0.1";
    .port = "7480";
}

# The machines that run a relay. If visitors come through a proxy at one of these addresses, it must refuse PURGE.
acl relays {
    "127.0.0.1";
    "::1";
}

sub vcl_recv {
    if (req.method == "PURGE") {
        if (client.ip !~ relays) {
            return (synth(403));
        }
        if (!req.http.xkey) {
            return (synth(400, "No xkey header"));
        }
        return (synth(200, "Purged " + xkey.purge(req.http.xkey)));
    }
    if (req.method != "GET" && req.method != "HEAD") {
        return (synth(405));
    }
    if (req.url == "/healthz") {
        return (pass);
    }
    if (req.url !~ "^/v1/(caches|public)/") {
        return (synth(404));
    }
    # Under this path the server answers only for caches that set `downstream`.
    set req.url = regsub(req.url, "^/v1/caches/", "/v1/public/");
    # Every visitor gets the same answer, wherever they come from.
    unset req.http.Cookie;
    unset req.http.Freshline-Viewer;
    unset req.http.Origin;
    unset req.http.Sec-Fetch-Site;
    # These ask for more than a stored copy can promise.
    if (req.http.Freshline-Token || req.http.Cache-Control ~ {"(?i)no-(cache|store)|max-age="?0"}) {
        return (pass);
    }
    # By default Varnish would keep nothing for a request with an Authorization header.
    return (hash);
}

sub vcl_backend_fetch {
    if (std.getenv("FRESHLINE_TOKEN")) {
        set bereq.http.Authorization = "Bearer " + std.getenv("FRESHLINE_TOKEN");
    }
    set bereq.http.Fetch-Began = std.real(time = now);
}

sub vcl_backend_response {
    # By default Varnish serves a response for 10 s after it has run out.
    set beresp.grace = 0s;
    # A slower fetch could arrive after both purges. Keep this below half of the subscriber's repeat_after.
    if (std.real(time = now) - std.real(bereq.http.Fetch-Began, 0) > 2) {
        set beresp.uncacheable = true;
    }
}

sub vcl_deliver {
    unset resp.http.xkey;
    unset resp.http.Surrogate-Key;
    unset resp.http.Cache-Tag;
}
