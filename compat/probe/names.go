package main

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"eoib/ctrlproto"
	"eoib/gateway"
	"eoib/internal/admin"
	"eoib/internal/doctor"
	"eoib/vnic"
)

func printNames() {
	printKeys("eoibgw key ", reflect.TypeFor[gateway.Config]())
	printKeys("eoibhost key ", reflect.TypeFor[vnic.Config]())
	printJSON("JSON status", reflect.TypeFor[admin.Status]())
	printJSON("JSON fdb", reflect.TypeFor[[]admin.Entry]())
	printJSON("JSON hosts", reflect.TypeFor[admin.Hosts]())
	printJSON("JSON ping", reflect.TypeFor[admin.Pong]())
	printJSON("JSON doctor", reflect.TypeFor[[]doctor.Check]())
	for reason := ctrlproto.Denied; reason <= ctrlproto.WrongVersion; reason++ {
		fact(fmt.Sprint("refusal reason ", uint8(reason)), reason)
	}
}

// printKeys lists the config keys of a struct, and of the tables in it.
func printKeys(prefix string, table reflect.Type) {
	for field := range table.Fields() {
		key, inner := field.Tag.Get("toml"), field.Type
		if inner.Kind() == reflect.Slice {
			inner = inner.Elem()
		}
		isTable := inner.Kind() == reflect.Struct && !reflect.PointerTo(inner).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
		switch {
		case key == "-" || !field.IsExported():
		case key == "":
			printKeys(prefix, inner)
		case isTable:
			printKeys(prefix+key+".", inner)
		default:
			fact(prefix+key, "exists")
		}
	}
}

// printJSON lists the fields that a value of type t can have in JSON, and their types.
func printJSON(path string, t reflect.Type) {
	if t.Implements(reflect.TypeFor[encoding.TextMarshaler]()) || t.Implements(reflect.TypeFor[json.Marshaler]()) {
		fact(path, "like "+example(t))
		return
	}
	switch t.Kind() {
	case reflect.Pointer:
		printJSON(path, t.Elem())
	case reflect.Slice, reflect.Array:
		printJSON(path+"[]", t.Elem())
	case reflect.Map:
		printJSON(path+".*", t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			printJSONField(path, field)
		}
	case reflect.Float32, reflect.Float64:
		fact(path, "number")
	case reflect.String, reflect.Bool:
		fact(path, t.Kind())
	default:
		fact(path, "integer")
	}
}

func printJSONField(parent string, field reflect.StructField) {
	name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
	switch {
	case name == "" && field.Anonymous:
		printJSON(parent, field.Type)
	case name != "-" && field.IsExported():
		path := parent + "." + cmp.Or(name, field.Name)
		fact(path+" options", cmp.Or(options, "none"))
		printJSON(path, field.Type)
	}
}

// example shows how a type that marshals itself is written.
func example(t reflect.Type) string {
	value := reflect.New(t).Elem()
	switch {
	case value.CanUint():
		value.SetUint(0xAB)
	case t.Kind() == reflect.Array && t.Elem().Kind() == reflect.Uint8:
		for i := range value.Len() {
			value.Index(i).SetUint(0xA0 + uint64(i))
		}
	}
	text, err := json.Marshal(value.Interface())
	check(err)
	return string(text)
}
