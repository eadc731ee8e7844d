package jsonscan

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"testing"
)

func TestScaledIntRoundsHalfToEven(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]int64{
		"1712195495505582.988": 1712195495505582988,
		"0":                    0,
		"7":                    7000,
		`"12.5"`:               12500,
		"-1.5":                 -1500,
		"0.0005":               0,
		"0.0015":               2,
		"0.00051":              1,
		"0.0025":               2,
		"1.2e3":                1200000,
		"1E-3":                 1,
		"1.7e+15":              1700000000000000000,
		"5e-9":                 0,
	} {
		if got, ok := ScaledInt([]byte(text), 3); !ok || got != want {
			t.Errorf("ScaledInt(%s) = %d, %v; want %d", text, got, ok, want)
		}
	}
}

func TestScaledIntRejectsNonNumbersAndOverflow(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		"", "null", "NaN", "inf", `""`, "-", "1e", "1.2.3", "0x10", "9999999999999999", "1e999", "18446744073709551617",
	} {
		if got, ok := ScaledInt([]byte(text), 3); ok {
			t.Errorf("ScaledInt(%s) = %d, want a failure", text, got)
		}
	}
}

func TestScaledIntAgreesWithExactArithmetic(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 0))
	for range 20_000 {
		whole := random.Int64N(9e15) >> random.IntN(50)
		fraction := fmt.Sprintf("%06d", random.IntN(2000)*500) // Many of these lie halfway.
		text := fmt.Sprintf("%d.%s", whole, fraction[:1+random.IntN(6)])

		exact, _ := new(big.Rat).SetString(text + "e3")
		want, remainder := new(big.Int).QuoRem(exact.Num(), exact.Denom(), new(big.Int))
		versusHalf := remainder.Lsh(remainder, 1).Cmp(exact.Denom())
		if versusHalf > 0 || versusHalf == 0 && want.Bit(0) == 1 {
			want.Add(want, big.NewInt(1))
		}
		if got, ok := ScaledInt([]byte(text), 3); !ok || got != want.Int64() {
			t.Fatalf("ScaledInt(%s) = %d, %v; want %v", text, got, ok, want)
		}
	}
}

func TestTextUnescapesOnlyValidStrings(t *testing.T) {
	t.Parallel()
	for value, want := range map[string]string{
		`"a\"b\u00e9"`:      `a"bé`,
		`"torch\cuda\x.py"`: `torch\cuda\x.py`,
		`12`:                "12",
		`""`:                "",
	} {
		if got := Text([]byte(value)); got != want {
			t.Errorf("Text(%s) = %q, want %q", value, got, want)
		}
	}
}
