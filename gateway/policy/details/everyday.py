"""Words that any support mail may hold. A run of them alone tells nothing about its writer."""

from gateway.policy.details.text import word_set

_ENGLISH = """
    a about after again all already also am an and any anything are as at back be because been
    before being both but by can cannot cant could did didnt do does doesnt dont each either else
    for from further get getting give go got had has hasnt have havent he her here him his how i id
    if ill im in into is isnt it its ive just let like make many may me more most much must my need
    needs no not now of off on once one only or other our out over own same shall she should since
    so some still such take than that thats the their them then there these they this those through
    to too two until up us very want was wasnt we well were weve what when where whether which while
    who why will with within without wont would yet you youll your youre yours youve
    able advance afternoon ahead appreciate appreciated apologies apologise apologize assistance
    attached attachment best care contact convenience day days dear earliest enclosed evening feel
    find finds forward free glad good grateful great greatly happy hear hearing hello help hesitate
    hi hope inconvenience information kind kindly know look looking lovely matter morning mr mrs ms
    possible please prompt question questions quick quickly reach regarding regards reply response
    see sincerely soon sorry sure team tell thank thanks time today touch week weekend wishes
    writing business working next last new email mail message phone call number address account
    order orders ordered send sent confirm confirmation check receive received refund delivery
    customer service support invoice payment original method
"""
_GERMAN = """
    ab aber alle alles als also am an auch auf aus bei beim bereits bin bis bitte da dafur damit
    dann darauf das dass dazu dem den denn der des die dies diese diesem diesen dieser dieses dir
    dich doch du durch ein eine einem einen einer eines einmal er es etwas euch euer eure falls fur
    ganz gibt habe haben hast hat hatte hatten hier ich ihm ihn ihnen ihr ihre ihrem ihren ihrer im
    immer in ins ist ja jetzt kann kannst kein keine keinen konnen konnte konnten mal man mehr mein
    meine meinem meinen meiner mich mir mit mochte mochten muss nach nicht nichts noch nun nur ob
    oder ohne schon sehr sein seit sich sie sind so sobald soll sollte sollten sowie uber um und uns
    unser unsere unserem unseren unserer unter viel viele vielen vom von vor wann war ware was weil
    welche wenn werde werden wie wieder wir wird wo wurde wurden zu zum zur dein deine
    anbei anhang antwort bald baldige bescheid beste besten dank dankbar danke damen erreichbar
    erreichen frage fragen frau freue freuen freundliche freundlichen geben geehrte geehrter gern
    gerne gruss grusse grussen gute guten hallo helfen herr herren herzliche herzlichen heute hilfe
    horen jederzeit kurz kurze leider liebe lieber melden mitteilen moglich morgen muhe nachricht
    ruckfragen ruckmeldung schnell schnelle schone schonen stehe stehen tag tage tagen team teilen
    unterstutzung verfugung verstandnis voraus weitere weiteren woche wochenende wunsche wunschen
    adresse bestatigen bestatigung bestellt bestellung erhalten finden konto kundenservice
    lieferung neue neuen nummer prufen rechnung schicken senden telefon werktagen innerhalb
"""
EVERYDAY_WORDS = word_set(_ENGLISH + _GERMAN)
