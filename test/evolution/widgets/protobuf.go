package widgets

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// This file does by reflection what go-to-protobuf generates. Like generated code, it writes every field that is not a
// nil pointer, and skips the numbers that it does not know.

// numberOf returns 0 for a field that is not in the message.
func numberOf(field reflect.StructField) protowire.Number {
	_, rest, _ := strings.Cut(field.Tag.Get("protobuf"), ",")
	text, _, _ := strings.Cut(rest, ",")
	number, _ := strconv.Atoi(text)
	return protowire.Number(number)
}

func marshal(object runtime.Object) []byte { return marshalStruct(reflect.ValueOf(object).Elem()) }

func marshalStruct(v reflect.Value) []byte {
	if metadata, ok := v.Addr().Interface().(*metav1.ObjectMeta); ok {
		data, err := metadata.Marshal()
		utilruntime.Must(err)
		return data
	}
	var data []byte
	for field, value := range v.Fields() {
		if number := numberOf(field); number != 0 {
			data = appendField(data, number, value)
		}
	}
	return data
}

func appendField(data []byte, number protowire.Number, v reflect.Value) []byte {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			data = appendField(data, number, v.Elem())
		}
	case reflect.Slice:
		for i := range v.Len() {
			data = appendField(data, number, v.Index(i))
		}
	case reflect.Struct:
		data = protowire.AppendBytes(protowire.AppendTag(data, number, protowire.BytesType), marshalStruct(v))
	case reflect.String:
		data = protowire.AppendString(protowire.AppendTag(data, number, protowire.BytesType), v.String())
	default:
		data = protowire.AppendVarint(protowire.AppendTag(data, number, protowire.VarintType), uint64(v.Int()))
	}
	return data
}

func unmarshal(data []byte, object runtime.Object) error {
	return unmarshalStruct(data, reflect.ValueOf(object).Elem())
}

func unmarshalStruct(data []byte, v reflect.Value) error {
	if metadata, ok := v.Addr().Interface().(*metav1.ObjectMeta); ok {
		return metadata.Unmarshal(data)
	}
	for len(data) > 0 {
		number, _, length := protowire.ConsumeField(data)
		if length < 0 {
			return protowire.ParseError(length)
		}
		for field, value := range v.Fields() {
			if numberOf(field) != number {
				continue
			}
			if err := setField(value, data[protowire.SizeTag(number):length]); err != nil {
				return fmt.Errorf("%s: %w", field.Name, err)
			}
		}
		data = data[length:]
	}
	return nil
}

func setField(v reflect.Value, encoded []byte) error {
	content, _ := protowire.ConsumeBytes(encoded)
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return setField(v.Elem(), encoded)
	case reflect.Slice:
		v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
		return setField(v.Index(v.Len()-1), encoded)
	case reflect.Struct:
		return unmarshalStruct(content, v)
	case reflect.String:
		v.SetString(string(content))
	default:
		number, _ := protowire.ConsumeVarint(encoded)
		v.SetInt(int64(number))
	}
	return nil
}
