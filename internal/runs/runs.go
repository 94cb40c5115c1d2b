// Package runs spells lists of numbers for people.
package runs

import (
	"fmt"
	"strconv"
	"strings"
)

// Of spells ascending numbers after a noun: "rank 2", "ranks 0,1,4-9".
func Of(noun string, numbers []int) string {
	if len(numbers) == 1 {
		return noun + " " + strconv.Itoa(numbers[0])
	}
	var parts []string
	for i := 0; i < len(numbers); {
		run := 1
		for i+run < len(numbers) && numbers[i+run] == numbers[i]+run {
			run++
		}
		if run < 4 {
			parts, i = append(parts, strconv.Itoa(numbers[i])), i+1
		} else {
			parts, i = append(parts, fmt.Sprintf("%d-%d", numbers[i], numbers[i+run-1])), i+run
		}
	}
	return noun + "s " + strings.Join(parts, ",")
}
