package tomlfile

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"

	"eoib/ib"
)

// A tool prints a GUID with all its leading zeros or with none. One that has some,
// and yet is short, has probably lost a digit.
var shortGUID = regexp.MustCompile(`^(?i)0x0[0-9a-f]{8,14}$`)

// Doubt says why text, which a setting of type t has accepted, may not be what was
// meant. It is nil if there is no reason to think so.
func Doubt(t reflect.Type, text string) error {
	text = strings.TrimSpace(text)
	if !shortGUID.MatchString(text) || !holdsGUID(t) {
		return nil
	}
	guid, err := ib.ParseGUID(text)
	if err != nil {
		return err
	}
	return fmt.Errorf("%s has %d hex digits where a GUID has 16, so it is read as %s: compare it with the port GUID that ibstat shows", text, len(text)-len("0x"), guid)
}

func holdsGUID(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Slice, reflect.Pointer:
		return holdsGUID(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if holdsGUID(field.Type) {
				return true
			}
		}
		return false
	default:
		return t == reflect.TypeFor[ib.GUID]()
	}
}
