package main

import (
	_ "embed"
	"reflect"
	"slices"

	"github.com/alecthomas/kong"

	"eoib/gateway"
)

// policyExample is a config file in the gateway's man page. A test loads it.
//
//go:embed policy.toml
var policyExample string

var topPolicyKeys = []string{"allow", "deny", "peer", "key-file"}

// key is a key of the config file.
type key struct{ Name, Help string }

// policyKeys is what the config file can say of who may do what.
type policyKeys struct {
	Top      []key // above the first table; these are flags of run too
	Rules    []key // in [defaults] and [[host]]
	HostOnly []key
	Example  string
}

func policy(program *kong.Application) policyKeys {
	keys := policyKeys{Rules: keysOf[gateway.Rules](), HostOnly: keysOf[gateway.Host](), Example: policyExample}
	for _, flag := range program.Children[0].Flags {
		if slices.Contains(topPolicyKeys, flag.Name) {
			keys.Top = append(keys.Top, key{flag.Name, flag.Help})
		}
	}
	return keys
}

// keysOf returns a table's own keys, without those of a struct that it embeds.
func keysOf[Table any]() []key {
	var keys []key
	for field := range reflect.TypeFor[Table]().Fields() {
		if !field.Anonymous {
			keys = append(keys, key{field.Tag.Get("toml"), field.Tag.Get("help")})
		}
	}
	return keys
}
