package hostlist

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for list, want := range map[string]string{
		"n41":                          "[{ n41 }]",
		"ops@n[41-42]:2222,n50":        "[{ops n41 2222} {ops n42 2222} { n50 }]",
		"n[08-10,3]":                   "[{ n08 } { n09 } { n10 } { n3 }]",
		"r[1-2]n[1-2].lab":             "[{ r1n1.lab } { r1n2.lab } { r2n1.lab } { r2n2.lab }]",
		"a@h:22,b@h:22[01-02],c@h":     "[{a h 22} {b h 2201} {b h 2202} {c h }]",
		"[::1]:22,fe80::1%eth0,me@::2": "[{ ::1 22} { fe80::1%eth0 } {me ::2 }]",
		"ssh://me@corp.com@h":          "[{me@corp.com h }]",
		`CORP\me@h`:                    `[{CORP\me h }]`,
		"\ufeffn1\r\n\r\n n2 ,n1,\r\n": "[{ n1 } { n2 }]",
	} {
		hosts, err := Parse(list)
		var got []struct{ user, name, port string }
		for _, h := range hosts {
			got = append(got, struct{ user, name, port string }{h.User, h.Name, h.Port})
		}
		if fmt.Sprint(got) != want || err != nil {
			t.Errorf("Parse(%q) = %v, %v; want %s", list, got, err, want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for list, want := range map[string]string{
		",":                                 "no host",
		"n[4-1]":                            "rising range",
		"n[a-b]":                            "rising range",
		"n[1-2":                             "brackets",
		"n[1-4097]":                         "limit",
		"n[1-4096],m":                       "limit",
		"n[1-99][1-99]":                     "limit",
		"n[0-4294967295]":                   "limit",
		"n" + strings.Repeat("[1]", 10_000): "too long",
		"n:0":                               "not a port",
		"n:65536":                           "not a port",
		"-oProxyCommand=x":                  "not a host name",
		"a b":                               "not a host name",
		"$(id)":                             "not a host name",
		"fe80::1%$(id)":                     "not a host name",
		"-l@n":                              "not a user name",
		"`id`@n":                            "not a user name",
		"ops:1234@n":                        "password",
	} {
		if _, err := Parse(list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%.40q) = %v, want %q", list, err, want)
		}
	}
}

func TestAFoldedSetOfNodesExpandsToItself(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 1))
	for range 300 {
		var want, parts []string
		for width, next := random.IntN(4), 0; len(parts) <= random.IntN(6); {
			first := next + random.IntN(40)
			next = first + 1 + random.IntN(5)
			parts = append(parts, fmt.Sprintf("%0*d-%0*d", width, first, width, next-1))
			for n := first; n < next; n++ {
				want = append(want, fmt.Sprintf("gpu%0*d-ib", width, n))
			}
		}
		list := "gpu[" + strings.Join(parts, ",") + "]-ib"
		if got, err := Expand(list); err != nil || !slices.Equal(got, want) {
			t.Fatalf("Expand(%s) = %v, %v", list, got, err)
		}
	}
}

func FuzzHostLists(f *testing.F) {
	for _, list := range []string{"ops@n[41-44,50]:22,m1", "rack[1-2]-n[01-03]", "[::1]:2222", "a b"} {
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list string) {
		hosts, _ := Parse(list)
		for _, h := range hosts {
			if h.Name == "" || h.Name[0] == '-' || strings.HasPrefix(h.User, "-") ||
				strings.ContainsAny(h.Name+h.User+h.Port, " \t\n'\"`;|&<>()") {
				t.Fatalf("ssh would be given %+v", h)
			}
		}
	})
}
